package node

import (
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// A caller may say, in api.ClusterHeader, which cluster it means. It must not go on
// here with what it began in another, so each refusal sends it to its next endpoint.

// errOtherCluster is for a caller that may not hear the cluster's id.
var errOtherCluster = status.Error(codes.Unavailable, "the node is in another cluster than the caller works with")

func (f *front) clusterID() string { return f.member.service.Charter.GetCluster() }

// misdirected reports whether a call is known to be meant for another cluster.
func (f *front) misdirected(meant []string) bool {
	return f.isReady() && slices.ContainsFunc(meant, func(cluster string) bool { return cluster != f.clusterID() })
}

func (f *front) otherCluster(meant []string) error {
	return status.Errorf(codes.Unavailable, "the node is in the cluster %s, but the caller works with %.40q; "+
		"check its endpoints, or restart it if the cluster is a new one", f.clusterID(), meant[0])
}

// turnAway returns nil if the node takes a call now.
func (f *front) turnAway(meant []string) error {
	err := f.shut()
	if err == nil && f.misdirected(meant) {
		return f.otherCluster(meant)
	}
	return err
}
