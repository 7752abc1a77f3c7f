package service

import (
	"cmp"
	"context"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/decree/decree/internal/cluster/membership"
)

// awaited names what keeps the cluster below this build's level.
func (s *base) awaited(ctx context.Context) string {
	members := s.router.Roster()
	return cmp.Or(strings.Join(membership.Awaited(members, membership.DescribeAll(ctx, members, s.describe)), ", "), "the coordinator")
}

// tooEarly is not Unavailable, on which a client would go on to a node of the old release.
func (s *base) tooEarly(ctx context.Context, feature string) error {
	return status.Errorf(codes.FailedPrecondition, "%s needs feature level 2, which waits for %s", feature, s.awaited(ctx))
}
