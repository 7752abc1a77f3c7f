// Package client is Decree's Go SDK.
//
// There are four ways to commit, from the simplest to the most general:
//
//   - [Client.Do] applies a list of operations that is known beforehand.
//   - [Client.Transact] runs a function that reads, decides and writes.
//   - [Client.Atomic] runs a function that also writes to SQL databases.
//   - [Client.Begin] opens a transaction that other processes can take part in.
//
// [Client.View] and [Client.Snapshot] read one state, of the shards and of SQL databases, and hold no writer up.
//
// For services that cannot prepare, there are [Transaction.Try] and [Client.RunSaga].
// Package workflow runs functions that outlive their process.
//
// A nil error means committed. [ErrAborted] means that it has not committed
// and never will, and [ErrUnknown] that it may have. Any other error means that
// nothing changed. A client goes to another endpoint when one fails, and sends
// the request again there, which never applies it twice. To be as safe after
// ErrUnknown or a crash of your own, give the request a name.
package client

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/keepalive"

	"github.com/decree/decree/api"
)

// Config says how to reach a cluster.
type Config struct {
	// Endpoints are HOST:PORT of any of its nodes, tried in this order. A busy
	// client moves to the one that leads. The default is a node on this machine.
	Endpoints []string
	// Timeout applies to a call whose context has no deadline. The default is 10 s.
	Timeout time.Duration
	// TLS, if set, secures the connections. Its RootCAs hold the cluster's authority.
	TLS *tls.Config
	// Token is for a cluster that wants one. Without TLS it is sent only to loopback.
	Token string
	// DialOptions are added to the client's own. If there are any, a busy client
	// does not gather its calls on one stream, where interceptors would miss them.
	// An interceptor must not retry: the client could take a call that arrived for one that did not.
	DialOptions []grpc.DialOption
}

// Client is a connection to a cluster. It is safe for concurrent use. It stays with
// the cluster that first answers it, so a restored or new one needs a new Client.
type Client struct {
	endpoints  []*endpoint
	unary      bool // every call is one of gRPC's, for the caller's interceptors to see
	timeout    time.Duration
	current    atomic.Int32 // the endpoint that calls go to
	calls      atomic.Uint64
	reached    atomic.Bool // some endpoint has been connected to
	cluster    atomic.Pointer[string]
	clock      atomic.Pointer[reading]
	renewing   atomic.Bool // the clock
	resources  sync.Map    // name to *api.Resource
	identities sync.Map    // a running PostgreSQL server and database to their identity
}

type endpoint struct {
	address      string
	conn         *grpc.ClientConn
	multiplexing atomic.Bool
	session      atomic.Pointer[session]
	answers      atomic.Uint64
	lastProbe    lastProbe
}

// flowWindow is fixed, which spares the pings by which gRPC would size it.
const flowWindow = 4 << 20

// New returns a client. It connects when it is first used.
func New(config Config) (*Client, error) {
	c := &Client{unary: len(config.DialOptions) > 0, timeout: cmp.Or(config.Timeout, api.DefaultTimeout)}
	if len(config.Endpoints) == 0 {
		config.Endpoints = []string{api.DefaultEndpoint}
	}
	options, err := credentialsOf(config)
	if err != nil {
		return nil, invalid(err)
	}
	options = slices.Concat(options, []grpc.DialOption{
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(api.MaxMessageBytes)),
		// A retry by gRPC would hide that an earlier try may have arrived.
		grpc.WithDisableRetry(), grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: api.PingInterval, Timeout: api.PingInterval}),
		grpc.WithStaticStreamWindowSize(flowWindow), grpc.WithStaticConnWindowSize(flowWindow),
		grpc.WithConnectParams(grpc.ConnectParams{MinConnectTimeout: 2 * time.Second, Backoff: backoff.Config{
			BaseDelay: 25 * time.Millisecond, Multiplier: 1.5, Jitter: 0.2, MaxDelay: 500 * time.Millisecond}}),
	}, config.DialOptions)
	for _, address := range config.Endpoints {
		if _, port, err := net.SplitHostPort(address); err != nil || port == "" {
			return nil, errors.Join(invalid(fmt.Errorf("the endpoint %q is not HOST:PORT", address)), c.Close())
		}
		conn, err := grpc.NewClient("passthrough:///"+address, options...)
		if err != nil {
			return nil, errors.Join(err, c.Close())
		}
		c.endpoints = append(c.endpoints, &endpoint{address: address, conn: conn})
	}
	return c, nil
}

// Close ends the client's connections.
func (c *Client) Close() error {
	var errs []error
	for _, each := range c.endpoints {
		errs = append(errs, each.conn.Close())
	}
	return errors.Join(errs...)
}

// bound gives a call its deadline.
func (c *Client) bound(ctx context.Context) (context.Context, context.CancelFunc) {
	if _, ok := ctx.Deadline(); ok {
		return context.WithTimeout(ctx, api.MaxTimeout)
	}
	return context.WithTimeout(ctx, min(c.timeout, api.MaxTimeout))
}

// Do applies the operations in order, all or nothing. If they write nothing,
// they read one consistent state of all shards.
func (c *Client) Do(ctx context.Context, ops ...Op) (Result, error) {
	return c.DoNamed(ctx, "", ops...)
}

// DoNamed is Do with an idempotency key, such as "order-17". Requests that
// share a name apply at most once, and the later ones get the first one's
// outcome, marked Replayed, with its reads. A commit or a failed check uses
// the name up for the cluster's retention, 24 hours by default.
func (c *Client) DoNamed(ctx context.Context, name string, ops ...Op) (Result, error) {
	ctx, cancel := c.bound(ctx)
	defer cancel()
	return c.execute(ctx, &api.ExecuteRequest{Name: name, Operations: operationsOf(ops)})
}

func (c *Client) execute(ctx context.Context, request *api.ExecuteRequest) (Result, error) {
	if err := cmp.Or(api.ValidateName(request.GetName()), api.Validate(request.GetOperations())); err != nil {
		return Result{}, invalid(err)
	}
	changes := request.GetName() != "" || slices.ContainsFunc(request.GetOperations(), (*api.Operation).Writes)
	if changes {
		clock, err := c.now(ctx)
		if err != nil {
			return Result{}, err
		}
		request.AgeNs, request.RequestId = cmp.Or(request.GetAgeNs(), int64(clock.now)), newRequestID(ctx, clock.now)
	}
	answer, err := send(ctx, c, changes, api.DecreeClient.Execute, request, &request.TimeoutMs)
	return conclude(answer, request.GetName(), err)
}

// Get reads one key.
func (c *Client) Get(ctx context.Context, key string) (Read, error) {
	result, err := c.Do(ctx, Get(key))
	if err != nil {
		return Read{}, err
	}
	return result.Reads[0], nil
}

// Outcome looks up a name, and changes nothing. Its error is ErrUnknown while the
// name is free, also after an attempt has timed out, and otherwise what the request's was.
func (c *Client) Outcome(ctx context.Context, name string) (Result, error) {
	return c.lookUp(ctx, name, nil)
}

// OutcomeByID is Outcome for a transaction's id, as Begin gave it or Transactions lists it.
func (c *Client) OutcomeByID(ctx context.Context, transaction string) (Result, error) {
	answer, err := ask(ctx, c, api.DecreeClient.GetOutcome, &api.GetOutcomeRequest{Subject: &api.GetOutcomeRequest_Transaction{Transaction: transaction}})
	return conclude(answer, "", err)
}

func (c *Client) lookUp(ctx context.Context, name string, fingerprint []byte) (Result, error) {
	if err := api.ValidateName(name); err != nil {
		return Result{}, invalid(err)
	}
	answer, err := ask(ctx, c, api.DecreeClient.GetOutcome,
		&api.GetOutcomeRequest{Fingerprint: fingerprint, Subject: &api.GetOutcomeRequest_Name{Name: name}})
	return conclude(answer, name, err)
}

// replay returns a name's outcome as a later request hears it, if it has one. If not, an error is why that is not known.
func (c *Client) replay(ctx context.Context, name string, fingerprint []byte) (_ Result, decided bool, _ error) {
	result, err := c.lookUp(ctx, name, fingerprint)
	result.Replayed = true
	switch {
	case err == nil:
		return result, true, nil
	case errors.Is(err, ErrAborted):
		return result, true, &OutcomeError{Result: result}
	case errors.Is(err, ErrUnknown):
		return Result{}, false, nil
	default:
		return Result{}, errors.Is(err, ErrNameReused), err
	}
}

// consumed is replay before a function would run. That must not run if it is not known whether it has.
func (c *Client) consumed(ctx context.Context, name string, fingerprint []byte) (_ Result, over bool, _ error) {
	if name == "" {
		return Result{}, false, nil
	}
	earlier, decided, err := c.replay(ctx, name, fingerprint)
	return earlier, decided || err != nil, err
}
