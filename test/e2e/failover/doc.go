// Package failover tests real nodes beside databases that replicate, crash and fail over.
package failover
