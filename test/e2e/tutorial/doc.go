// Package tutorial runs the commands of docs/tutorial.md on real nodes, and compares their output with the page's.
package tutorial
