package client

import "context"

// Multiplexed reports whether the next call goes on a shared stream.
func (c *Client) Multiplexed() bool { return c.endpoints[c.current.Load()].session.Load() != nil }

// FindsWell reports whether the client would leave a node that is cut off for an endpoint.
func (c *Client) FindsWell(endpoint int) bool { return c.probe(c.endpoints[endpoint]) == well }

// Multiplex keeps a shared stream with the node that calls go to, until it fails or ctx ends.
func (c *Client) Multiplex(ctx context.Context) {
	c.endpoints[c.current.Load()].multiplex(c.addressed(ctx))
}
