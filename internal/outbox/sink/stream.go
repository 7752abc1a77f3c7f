package sink

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/kballard/go-shellquote"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/decree/decree/api"
	"github.com/decree/decree/rm/database"
)

// minDuplicateWindow outlasts a send that timed out, the longest pause before the next try, and a change of leader.
const minDuplicateWindow = time.Minute

// diagnose checks each stream that takes some of the topics. The relay deletes an event on a stream's
// acknowledgement, so a check fails if the stream may lose what it has acknowledged, or acknowledges nothing.
func (j *jetStream) diagnose(ctx context.Context) (findings []*api.Finding) {
	ctx, cancel := context.WithTimeout(ctx, reachTimeout)
	defer cancel()
	subjects := j.topic.wildcard()
	lister := j.StreamNames(ctx, jetstream.WithStreamListSubject(subjects))
	var names []string
	for name := range lister.Name() {
		names = append(names, name)
	}
	switch err := lister.Err(); {
	case err != nil:
		return []*api.Finding{database.Finding("stream", false, "JetStream does not list its streams: "+err.Error(),
			"start nats-server with --jetstream, and let this user publish to $JS.API.STREAM.NAMES")}
	case len(names) == 0:
		return []*api.Finding{database.Finding("stream", false, "no stream takes "+subjects,
			addStream("OUTBOX", []string{subjects}, j.replicasWanted())+", or add that to a stream's subjects")}
	}
	for _, name := range names {
		found, err := j.Stream(ctx, name)
		if err != nil {
			findings = append(findings, database.Finding("stream", false, fmt.Sprintf("JetStream does not describe the stream %s: %v", name, err),
				"let this user publish to $JS.API.STREAM.INFO."+name+", and start the stream's servers"))
			continue
		}
		info := found.CachedInfo()
		s := stream{info.Config, info.State.Consumers, info.Cluster != nil && inCluster(info.Cluster.Name, info.Cluster.Leader)}
		findings = append(findings, s.acknowledgements(), s.storage(), s.replicas(), s.duplicates(), s.retention(), s.size(j.Conn().MaxPayload()))
	}
	return findings
}

// inCluster knows that a leaf node on its own gives its name as its cluster's.
func inCluster(cluster, server string) bool { return cluster != "" && cluster != server }

func (j *jetStream) replicasWanted() int {
	if inCluster(j.Conn().ConnectedClusterName(), j.Conn().ConnectedServerName()) {
		return 3
	}
	return 1
}

func addStream(name string, subjects []string, replicas int) string {
	command := fmt.Sprintf("nats stream add %s --subjects %s", shellquote.Join(name), "'"+strings.ReplaceAll(strings.Join(subjects, ","), "'", `'\''`)+"'")
	if replicas > 1 {
		command += fmt.Sprint(" --replicas ", replicas)
	}
	return command + " --defaults"
}

// stream is what the checks look at.
type stream struct {
	jetstream.StreamConfig
	consumers int
	clustered bool
}

func (s stream) passes(check, detail string) *api.Finding {
	return database.Finding(check, true, s.Name+" "+detail, "")
}

func (s stream) fails(check, detail, fix string) *api.Finding {
	return database.Finding(check, false, "the stream "+s.Name+" "+detail, fix)
}

func (s stream) edit(flags string) string {
	return "nats stream edit " + shellquote.Join(s.Name) + " " + flags
}

// recreate is for the settings that a server refuses to change.
func (s stream) recreate() string {
	return fmt.Sprintf("once its consumers have read it all, nats stream rm %s && %s", shellquote.Join(s.Name), addStream(s.Name, s.Subjects, s.Replicas))
}

func (s stream) acknowledgements() *api.Finding {
	switch {
	case s.Sealed:
		return s.fails("stream", "is sealed, and takes no event", s.recreate())
	case s.AllowMsgCounter:
		return s.fails("stream", "holds counters, and takes no event", s.recreate())
	case s.NoAck:
		return s.fails("stream", "acknowledges nothing (no_ack), so each event would be sent for ever", s.edit("--ack"))
	}
	return s.passes("stream", "takes "+strings.Join(s.Subjects, ", "))
}

func (s stream) storage() *api.Finding {
	switch {
	case s.Storage == jetstream.MemoryStorage:
		return s.fails("storage", "is kept in memory, so a restart loses acknowledged events", s.recreate())
	case s.PersistMode == jetstream.AsyncPersistMode:
		return s.fails("storage", "acknowledges before it writes (persist_mode async), so a crash loses acknowledged events", s.recreate())
	}
	return s.passes("storage", "is kept in files")
}

func (s stream) replicas() *api.Finding {
	switch {
	case s.Replicas > 1:
		return s.passes("replicas", fmt.Sprintf("has %d replicas", s.Replicas))
	case s.clustered:
		return s.fails("replicas", "has one replica in a cluster, so acknowledged events are lost with one server", s.edit("--replicas 3")+", or 2 in a cluster of two")
	}
	// One server can do no better, but for its syncs, which a client cannot see.
	finding := s.passes("replicas", "has one replica, on a server that is in no cluster")
	finding.Mend = "to outlast a power loss, set sync_interval: always in the server's jetstream block"
	return finding
}

func (s stream) duplicates() *api.Finding {
	if s.Duplicates >= minDuplicateWindow {
		return s.passes("duplicate window", fmt.Sprint("drops repeats within ", s.Duplicates))
	}
	const serversDefault = 2 * time.Minute
	flags := "--dupe-window 2m"
	if s.MaxAge > 0 && s.MaxAge < serversDefault { // a window cannot be longer
		flags += " --max-age 24h"
	}
	return s.fails("duplicate window", fmt.Sprintf("drops repeats only within %v, and a relay's next try may take %v", s.Duplicates, minDuplicateWindow), s.edit(flags))
}

func (s stream) retention() *api.Finding {
	switch {
	case s.Retention == jetstream.InterestPolicy && s.consumers == 0:
		return s.fails("retention", "keeps only what a consumer wants, and has none, so it acknowledges events and drops them",
			"nats consumer add "+shellquote.Join(s.Name)+" NAME --pull --defaults, for each service that is to read it")
	case s.MaxMsgsPerSubject > 0 && !s.DiscardNewPerSubject:
		return s.fails("retention", fmt.Sprintf("keeps only the last %d events of a subject, read or not, and all aggregates of a type share one", s.MaxMsgsPerSubject),
			s.edit("--max-msgs-per-subject=-1"))
	case s.Discard == jetstream.DiscardOld && (s.MaxMsgs > 0 || s.MaxBytes > 0):
		return s.fails("retention", "drops its oldest events when it is full, read or not",
			s.edit("--discard new")+", so that events wait in the outbox instead; --max-age then makes room")
	case s.MaxAge > 0:
		return s.passes("retention", fmt.Sprintf("keeps an event for %v at most, read or not", s.MaxAge))
	}
	return s.passes("retention", "drops no event to make room")
}

// size never fails: most events are small, the server's default is too low for the largest, and none is lost.
func (s stream) size(maxPayload int64) *api.Finding {
	limit, fixes := maxPayload, []string{}
	if maxPayload < maxMessageBytes {
		fixes = append(fixes, raiseMaxPayload)
	}
	if s.MaxMsgSize > 0 && s.MaxMsgSize < maxMessageBytes {
		limit, fixes = min(limit, int64(s.MaxMsgSize)), append(fixes, s.edit("--max-msg-size=-1"))
	}
	if len(fixes) == 0 {
		return s.passes("size", "takes the largest event")
	}
	finding := s.passes("size", fmt.Sprintf("takes events of up to %d bytes with their headers; a larger one fails, and stays in the outbox", limit))
	finding.Mend = fmt.Sprintf("for payloads of %d MiB, %s", api.MaxValueBytes>>20, strings.Join(fixes, "; "))
	return finding
}
