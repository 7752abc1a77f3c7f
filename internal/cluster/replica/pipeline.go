package replica

import (
	"context"
	"errors"
	"time"

	"github.com/hashicorp/raft"
	"golang.org/x/sync/semaphore"
)

var errBehind = errors.New("the follower has fallen behind")

// pipeline sends appends to a distant follower without waiting for their replies. After any
// failure the library goes back to one append at a time, from the last reply that it has read.
type pipeline struct {
	group *Group
	to    raft.ServerID
	// room keeps the entries without a reply within one append's worth, which minTrailingEntries counts on.
	room     *semaphore.Weighted
	sent     chan *appendFuture
	answered chan raft.AppendFuture
	life     context.Context
	end      context.CancelFunc
}

// AppendEntriesPipeline implements raft.Transport. The library asks again after each append that succeeds.
func (t transport) AppendEntriesPipeline(to raft.ServerID, _ raft.ServerAddress) (raft.AppendPipeline, error) {
	if trip, _ := t.group.config.Network.distanceTo(memberOf(to)); trip < farAway || !t.group.configuration().votes(to) {
		return nil, raft.ErrPipelineReplicationNotSupported
	}
	p := &pipeline{group: t.group, to: to, room: semaphore.NewWeighted(entriesPerAppend),
		sent: make(chan *appendFuture, entriesPerAppend), answered: make(chan raft.AppendFuture)}
	p.life, p.end = context.WithCancel(t.group.life)
	go p.receive()
	return p, nil
}

// AppendEntries implements raft.AppendPipeline. The library makes no use of the future that it returns.
func (p *pipeline) AppendEntries(request *raft.AppendEntriesRequest, response *raft.AppendEntriesResponse) (raft.AppendFuture, error) {
	loaded := len(request.Entries)
	out, err := p.group.outgoing(p.to, request)
	if err != nil {
		return nil, err
	}
	// In a pipeline the library sends one append for each new entry, or each tick. A follower would take long to catch up so.
	if loaded == entriesPerAppend || len(out.entries) < loaded {
		return nil, errors.Join(p.room.Acquire(p.life, entriesPerAppend), errBehind)
	}
	if p.group.rest(p.life, out) {
		return nil, nil
	}
	future := &appendFuture{request: request, response: response, room: int64(max(1, loaded)), done: make(chan struct{})}
	if out.bulk {
		future.room = entriesPerAppend // it goes alone, since its lane keeps no order with the other
	}
	if err := p.room.Acquire(p.life, future.room); err != nil {
		return nil, err
	}
	future.start, future.await = time.Now(), out.send()
	p.sent <- future
	return future, nil
}

// receive hands the replies to the library in order, up to the first that is no success.
func (p *pipeline) receive() {
	defer p.end()
	for {
		var future *appendFuture
		select {
		case future = <-p.sent:
		case <-p.life.Done():
			return
		}
		future.err = future.await(p.life, future.response)
		close(future.done)
		select {
		case p.answered <- future:
		case <-p.life.Done():
			return
		}
		if !future.response.Success {
			return
		}
		p.room.Release(future.room)
	}
}

// Consumer implements raft.AppendPipeline.
func (p *pipeline) Consumer() <-chan raft.AppendFuture { return p.answered }

// Close implements raft.AppendPipeline. The library would send what is left only with the next entry, which may
// be waiting for those before it, or after its CommitTimeout. An empty entry has it go on at once.
func (p *pipeline) Close() error {
	if p.end(); p.group.Leading() {
		go p.group.raft.Apply(SealEntry(nil), 0)
	}
	return nil
}

// appendFuture implements raft.AppendFuture. The library reads only its response, which after an error is no success.
type appendFuture struct {
	request  *raft.AppendEntriesRequest
	response *raft.AppendEntriesResponse
	room     int64
	start    time.Time
	await    awaitResponse
	done     chan struct{}
	err      error
}

func (f *appendFuture) Start() time.Time                      { return f.start }
func (f *appendFuture) Request() *raft.AppendEntriesRequest   { return f.request }
func (f *appendFuture) Response() *raft.AppendEntriesResponse { return f.response }

func (f *appendFuture) Error() error {
	<-f.done
	return f.err
}
