// Package damage tests real nodes whose data directories rot, or go back in time.
package damage
