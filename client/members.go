package client

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"

	"github.com/decree/decree/api"
)

// Members lists the cluster's nodes, and the groups that are moving between them.
func (c *Client) Members(ctx context.Context) (*api.Members, error) {
	return operate(ctx, c, false, api.ClusterClient.ListMembers, &api.ListMembersRequest{})
}

// AddMember invites a node, which joins when it is started with an empty data directory.
func (c *Client) AddMember(ctx context.Context, name, address string, duty api.AddMemberRequest_Duty) (*api.Members, error) {
	return operate(ctx, c, true, api.ClusterClient.AddMember, &api.AddMemberRequest{Name: name, Address: address, Duty: duty})
}

// RemoveMember begins to move a node's replicas to others. That is done when [Client.Members] no longer lists it.
func (c *Client) RemoveMember(ctx context.Context, name string) (*api.Members, error) {
	return operate(ctx, c, true, api.ClusterClient.RemoveMember, &api.RemoveMemberRequest{Name: name})
}

// ReplaceMember gives up a node's data directory for good, and invites an empty one
// under its name. An empty address means the one that it has.
func (c *Client) ReplaceMember(ctx context.Context, name, address string) (*api.Members, error) {
	return operate(ctx, c, true, api.ClusterClient.ReplaceMember, &api.ReplaceMemberRequest{Name: name, Address: address})
}

func operate[Request, Response any](ctx context.Context, c *Client, changes bool,
	m func(api.ClusterClient, context.Context, Request, ...grpc.CallOption) (Response, error), request Request) (response Response, _ error) {
	ctx, cancel := c.bound(ctx)
	defer cancel()
	err := c.deliver(ctx, delivery{changes: changes, alone: true, do: func(ctx context.Context, conn grpc.ClientConnInterface, options ...grpc.CallOption) (err error) {
		response, err = m(api.NewClusterClient(conn), ctx, request, options...)
		return err
	}})
	return response, orUnknown(err)
}

// Backup writes all groups as they were at one moment, and returns the file's checksum.
// Only the context limits how long that takes. After an error, what was written is of no use.
// progress, unless it is nil, is told the group that is being read and the bytes so far.
func (c *Client) Backup(ctx context.Context, to io.Writer, progress func(group string, bytes int64)) (checksum []byte, _ error) {
	// This finds a node that answers.
	if _, err := ask(ctx, c, api.DecreeClient.GetClock, &api.GetClockRequest{}); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := api.NewClusterClient(c.endpoints[c.current.Load()].conn).Backup(c.addressed(ctx), &api.BackupRequest{})
	sum := sha256.New()
	for written := int64(0); err == nil; {
		var piece *api.BackupPiece
		if piece, err = stream.Recv(); err != nil {
			break
		}
		if checksum = piece.GetChecksum(); len(checksum) > 0 {
			if !bytes.Equal(checksum, sum.Sum(nil)) {
				return nil, errors.New("the backup was damaged on its way; take it again")
			}
			_, err := to.Write(checksum)
			return checksum, err
		}
		n, err := io.MultiWriter(to, sum).Write(piece.GetData())
		if err != nil {
			return nil, err
		}
		if written += int64(n); progress != nil && piece.GetGroup() != "" {
			progress(piece.GetGroup(), written)
		}
	}
	if final := finalError(status.Convert(err)); final != nil {
		return nil, final
	}
	return nil, &kindError{fmt.Sprintf("the backup is incomplete: %s", status.Convert(err).Message()), []error{ErrUnavailable, ctx.Err()}}
}
