package server

import (
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// A caller may say, in api.ClusterHeader, which cluster it means. It must not go on
// here with what it began in another, so each refusal sends it to its next endpoint.

// errOtherCluster is for a caller that may not hear the cluster's id.
var errOtherCluster = status.Error(codes.Unavailable, "the node is in another cluster than the caller works with")

func (s *Server) clusterID() string { return s.backend.ClusterID }

// misdirected reports whether a call is known to be meant for another cluster.
func (s *Server) misdirected(meant []string) bool {
	return s.isReady() && slices.ContainsFunc(meant, func(cluster string) bool { return cluster != s.clusterID() })
}

func (s *Server) otherCluster(meant []string) error {
	return status.Errorf(codes.Unavailable, "the node is in the cluster %s, but the caller works with %.40q; "+
		"check its endpoints, or restart it if the cluster is a new one", s.clusterID(), meant[0])
}

// turnAway returns nil if the node takes a call now.
func (s *Server) turnAway(meant []string) error {
	err := s.shut()
	if err == nil && s.misdirected(meant) {
		return s.otherCluster(meant)
	}
	return err
}
