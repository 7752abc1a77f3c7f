package replica

import (
	"errors"
	"io"

	"github.com/hashicorp/raft"
)

// The library installs any snapshot that it is sent, drops its log, and keeps the
// old log's last index in memory. A late copy would so erase entries that this
// replica has acknowledged, and a lost answer would wedge it (hashicorp/raft#697).
// So its calls pass through here, one at a time.

// placeholder stands for the last entry of an installed snapshot, so that appends
// can follow it. It is never applied, nor sent: the entry before it is missing.
func placeholder(index, term uint64) *raft.Log {
	return &raft.Log{Index: index, Term: term, Type: raft.LogNoop}
}

func (g *Group) screen() {
	for {
		select {
		case call := <-g.transport.NetworkTransport.Consumer():
			if request, ok := call.Command.(*raft.InstallSnapshotRequest); ok {
				call.Respond(g.install(request, call.Reader))
			} else {
				g.pass(call)
			}
		case <-g.closed:
			return
		}
	}
}

func (g *Group) pass(call raft.RPC) {
	select {
	case g.transport.screened <- call:
	case <-g.closed:
	}
}

// ask has the library handle a call, and waits for its answer.
func ask[Answer, Request any](g *Group, request Request, body io.Reader) (Answer, error) {
	answers := make(chan raft.RPCResponse, 1)
	g.pass(raft.RPC{Command: request, Reader: body, RespChan: answers})
	var response raft.RPCResponse
	select {
	case response = <-answers:
	case <-g.closed:
		response.Error = ErrClosed
	}
	answer, _ := response.Response.(Answer)
	return answer, response.Error
}

func (g *Group) install(request *raft.InstallSnapshotRequest, body io.Reader) (*raft.InstallSnapshotResponse, error) {
	index, term := request.LastLogIndex, request.LastLogTerm
	// It ignores a call of term 0, but only once it is done with those before.
	if _, err := ask[*raft.AppendEntriesResponse](g, &raft.AppendEntriesRequest{RPCHeader: request.RPCHeader}, nil); err != nil {
		return nil, err
	}
	if g.raft.AppliedIndex() >= index || g.store.holds(index, term) {
		_, err := io.Copy(io.Discard, body)
		return &raft.InstallSnapshotResponse{RPCHeader: request.RPCHeader, Term: g.raft.CurrentTerm(), Success: true}, err
	}
	response, err := ask[*raft.InstallSnapshotResponse](g, request, body)
	if err != nil || !response.Success {
		return response, err
	}
	if err := g.resume(request); err != nil {
		return nil, g.store.disk.stopOn(err)
	}
	return response, nil
}

// resume starts the log anew behind an installed snapshot. Only an append moves the library's last index.
func (g *Group) resume(request *raft.InstallSnapshotRequest) error {
	// In place of an old log that may reach this far, the library has to find an entry to overwrite.
	g.store.phantom.Store(request.LastLogIndex)
	defer g.store.phantom.Store(0)
	response, err := ask[*raft.AppendEntriesResponse](g, &raft.AppendEntriesRequest{RPCHeader: request.RPCHeader,
		Term: g.raft.CurrentTerm(), Entries: []*raft.Log{placeholder(request.LastLogIndex, request.LastLogTerm)}}, nil)
	if errors.Is(err, ErrClosed) || err == nil && response.Success {
		return nil
	}
	return errors.Join(err, errors.New("the log did not start anew behind a snapshot; a restart mends that"))
}
