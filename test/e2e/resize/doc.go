// Package resize tests moves of slots, and several deciding groups, on real processes.
package resize
