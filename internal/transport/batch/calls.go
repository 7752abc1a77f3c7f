package batch

import "sync"

// Calls matches the replies on a stream to those who wait for them. Its zero value is ready.
type Calls[Reply any] struct {
	mu      sync.Mutex
	lastID  uint64
	waiting map[uint64]chan Reply
}

// Expect returns an id for a call, above 0, and where its reply will come.
func (c *Calls[Reply]) Expect() (uint64, <-chan Reply) {
	waiter := make(chan Reply, 1)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.waiting == nil {
		c.waiting = map[uint64]chan Reply{}
	}
	c.lastID++
	c.waiting[c.lastID] = waiter
	return c.lastID, waiter
}

// Deliver hands a reply over, unless its call is forgotten.
func (c *Calls[Reply]) Deliver(id uint64, reply Reply) {
	if waiter := c.remove(id); waiter != nil {
		waiter <- reply
	}
}

// Forget drops a call that nobody waits for any more.
func (c *Calls[Reply]) Forget(id uint64) { c.remove(id) }

func (c *Calls[Reply]) remove(id uint64) chan Reply {
	c.mu.Lock()
	defer c.mu.Unlock()
	waiter := c.waiting[id]
	delete(c.waiting, id)
	return waiter
}
