// Package sagas tests sagas and TCC on real nodes.
package sagas
