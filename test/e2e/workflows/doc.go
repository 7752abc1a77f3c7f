// Package workflows tests workflows on real nodes, workers and databases.
package workflows
