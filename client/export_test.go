package client

// Multiplexed reports whether the next call goes on a shared stream.
func (c *Client) Multiplexed() bool { return c.endpoints[c.current.Load()].session.Load() != nil }
