// Package disks tests real nodes on disks that lose power and stall.
package disks
