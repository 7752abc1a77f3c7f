//go:build !race

package raftsim

const defaultSeeds = 40
