package replica

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/raft"
)

// Member is one replica for as long as it has its log. A node that has lost its
// directory has lost its votes, and so is another member. So is one that gave a
// replica up and got a new one, which Since tells apart.
type Member struct {
	Node, Directory string
	Since           uint64
}

// process is the node that a member runs on.
func (m Member) process() Member { return Member{Node: m.Node, Directory: m.Directory} }

func (m Member) id() raft.ServerID {
	if m.Since == 0 {
		return raft.ServerID(m.Node + "/" + m.Directory)
	}
	return raft.ServerID(fmt.Sprintf("%s/%s/%d", m.Node, m.Directory, m.Since))
}

// address is the id again. The library records votes by address, and the
// Network finds the real one, which may therefore change.
func (m Member) address() raft.ServerAddress { return raft.ServerAddress(m.id()) }

func memberOf(id raft.ServerID) Member {
	node, rest, _ := strings.Cut(string(id), "/")
	directory, digits, found := strings.Cut(rest, "/")
	if !found {
		return Member{Node: node, Directory: directory}
	}
	since, _ := strconv.ParseUint(digits, 10, 64) // id wrote it
	return Member{node, directory, since}
}

// configuration is a group's members in Raft's eyes, as of the end of the local log.
type configuration []raft.Server

func (g *Group) configuration() configuration {
	return g.raft.GetConfiguration().Configuration().Servers
}

func (c configuration) has(id raft.ServerID) bool {
	return slices.ContainsFunc(c, func(s raft.Server) bool { return s.ID == id })
}

func (c configuration) votes(id raft.ServerID) bool {
	return slices.ContainsFunc(c, func(s raft.Server) bool { return s.ID == id && s.Suffrage == raft.Voter })
}

func (c configuration) voters() []raft.ServerID {
	ids := make([]raft.ServerID, 0, len(c))
	for _, server := range c {
		if server.Suffrage == raft.Voter {
			ids = append(ids, server.ID)
		}
	}
	return ids
}

func (c configuration) members(suffrage raft.ServerSuffrage) (members []Member) {
	for _, server := range c {
		if server.Suffrage == suffrage {
			members = append(members, memberOf(server.ID))
		}
	}
	return members
}

func (g *Group) otherVoters() []Member { return without(g.configuration().members(raft.Voter), g.self) }

func without(members []Member, others ...Member) []Member {
	return slices.DeleteFunc(slices.Clone(members), func(m Member) bool { return slices.Contains(others, m) })
}
