// Package containers tests nodes that find each other by DNS, and the files that run them in containers. It needs no container engine.
package containers
