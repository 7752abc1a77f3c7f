package database

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
	"time"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/wire"
)

// fullAfter is how long a pooler may take to give a connection before tasks go round its queue.
const fullAfter = 100 * time.Millisecond

func (r *reserve) poolIsFull() bool {
	since := r.waiting.Load()
	return since != nil && time.Since(*since) > fullAfter
}

// lend returns the reserve if the pool is full, and otherwise nil. Its context does not end with
// the caller's, whose death would otherwise close the connection just when it is needed.
func (r *reserve) lend(ctx context.Context) (_ context.Context, _ *sql.Conn, giveBack func()) {
	if r == nil || !r.poolIsFull() {
		return ctx, nil, nil
	}
	select {
	case r.turn <- struct{}{}:
	case <-ctx.Done():
		return ctx, nil, nil
	}
	if r.conn == nil || !r.poolIsFull() {
		<-r.turn
		return ctx, nil, nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), reserveTimeout)
	return ctx, r.conn, func() {
		_ = r.pooler.Pin(ctx, r.conn, r.holder) // ends a failed transaction; the next look finds a lost connection
		cancel()
		<-r.turn
	}
}

// borrow is Pool.Conn, or the reserve if that is needed and leads to the right server.
func (a *Agent) borrow(ctx context.Context, identity string, primary *wire.Primary) (_ context.Context, _ *Conn, giveBack func(), _ error) {
	if own, raw, giveBack := a.reserve.lend(ctx); raw != nil {
		conn, err := a.inspect(own, raw)
		if err == nil {
			err = conn.check(identity)
		}
		if err == nil && primary.GetServer() != "" && conn.server != primary.GetServer() {
			_, err = a.dialect.Follow(own, raw, conn.server, primary.GetServer())
		}
		if err == nil {
			return own, conn, giveBack, nil
		}
		giveBack()
	}
	conn, err := a.Conn(ctx, identity, primary)
	return ctx, conn, func() { _ = conn.Close() }, err // it only goes back to the pool
}

// borrowAny is borrow for a connection to wherever the URL leads.
func (a *Agent) borrowAny(ctx context.Context) (_ context.Context, _ *sql.Conn, giveBack func(), _ error) {
	if own, raw, giveBack := a.reserve.lend(ctx); raw != nil {
		return own, raw, giveBack, nil
	}
	raw, err := a.db.Conn(ctx)
	return ctx, raw, func() { _ = raw.Close() }, err // it only goes back to the pool
}

// check has one finding if the connection leads through a pooler. It fails if no node has a reserve there.
func (r *reserve) check(ctx context.Context, conn *sql.Conn) []*api.Finding {
	if r == nil {
		return nil
	}
	var crowd Crowd
	pooled, err := r.pooler.Pooled(ctx, conn)
	if pooled {
		crowd, err = r.pooler.Crowd(ctx, conn)
	}
	finding := &api.Finding{Check: "pooler", Ok: true}
	switch admitted := r.admitted.Load(); {
	case err != nil:
		finding.Ok, finding.Detail = false, err.Error()
	case !pooled:
		return nil
	case admitted && r.poolIsFull():
		finding.Detail = "the pool is full or paused, and this node works on the server connection that it keeps"
	case admitted:
		finding.Detail = "this node keeps a server connection for recovery"
	case crowd.Reserves > 0:
		finding.Detail = fmt.Sprintf("server connections that other nodes keep for recovery: %d", crowd.Reserves)
		finding.Mend = "for this node to keep one too, give the pool two connections for each node"
	default:
		finding.Ok, finding.Detail = false, "the pooler has no server connection to spare for recovery, so blocked sessions could hold a branch for ever"
		finding.Mend = "set PgBouncer's pool_size to 3 or more, in transaction mode, or point the resource's URL at PostgreSQL itself"
	}
	return []*api.Finding{finding}
}

// objection is why applications must not prepare branches yet, or empty.
func (r *reserve) objection(ctx context.Context, conn *sql.Conn) string {
	for _, finding := range r.check(ctx, conn) {
		if !finding.GetOk() {
			return strings.TrimSuffix(finding.GetDetail()+"; "+finding.GetMend(), "; ")
		}
	}
	return ""
}
