//go:build race

package sim

// The race detector makes a seed about ten times as slow.
const defaultSeeds = 100
