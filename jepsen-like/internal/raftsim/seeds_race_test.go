//go:build race

package raftsim

// The race detector makes a seed about ten times as slow.
const defaultSeeds = 5
