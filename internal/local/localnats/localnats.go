// Package localnats runs a throw-away nats-server with JetStream on loopback,
// for the demos, the tests, the fault runs and the benchmarks.
package localnats

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/local/localcluster"
)

// binary builds the server that tools/nats pins, unless Go's cache has it. It works from within this repository.
var binary = sync.OnceValues(func() (string, error) {
	root, err := goOutput("list", "-m", "-f", "{{.Dir}}", "github.com/decree/decree")
	if err != nil {
		return "", err
	}
	return goOutput("-C", filepath.Join(root, "tools", "nats"), "tool", "-n", "nats-server")
})

func goOutput(args ...string) (string, error) {
	output, err := exec.Command("go", args...).Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		err = fmt.Errorf("go %s: %w: %s", strings.Join(args, " "), err, exit.Stderr)
	}
	return strings.TrimSpace(string(output)), err
}

// Server is a server with a data directory of its own, and a client that outlasts its restarts.
type Server struct {
	localcluster.Process
	// Address is HOST:PORT, and URL the sink that leads there.
	Address, URL string
	JetStream    jetstream.JetStream

	ports localcluster.Ports
	dir   string
}

// Start starts a server that wants no login, and waits until it answers.
func Start(ctx context.Context) (*Server, error) {
	s := &Server{}
	err := s.prepare()
	if err == nil {
		err = s.Restart(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// StartCluster starts servers that form a cluster, and waits until it has a leader. The caller closes each.
func StartCluster(ctx context.Context, size int) (servers []*Server, err error) {
	defer func() {
		if err != nil {
			for _, s := range servers {
				err = errors.Join(err, s.Close())
			}
			servers = nil
		}
	}()
	var routes []string
	for range size {
		s := &Server{}
		servers = append(servers, s)
		route, err := s.ports.FreeAddress()
		if err = errors.Join(err, s.prepare()); err != nil {
			return servers, err
		}
		routes = append(routes, "nats://"+route)
	}
	for i, s := range servers {
		s.Args = append(s.Args, "--name", fmt.Sprint("s", i), "--cluster_name", "local", "--cluster", routes[i], "--routes", strings.Join(routes, ","))
		if err := s.Start(); err != nil {
			return servers, err
		}
	}
	for _, s := range servers {
		if err := s.Restart(ctx); err != nil {
			return servers, err
		}
	}
	return servers, nil
}

func (s *Server) prepare() (err error) {
	if s.Binary, err = binary(); err != nil {
		return err
	}
	if s.dir, err = os.MkdirTemp("", "decree-nats-"); err != nil {
		return err
	}
	if s.Address, err = s.ports.FreeAddress(); err != nil {
		return err
	}
	host, port, _ := net.SplitHostPort(s.Address)
	s.Name, s.LogPath, s.URL = "nats-server", filepath.Join(s.dir, "server.log"), "nats://"+s.Address
	s.Args = []string{"--addr", host, "--port", port, "--jetstream", "--store_dir", s.dir, "--config", s.configPath()}
	return s.configure("")
}

func (s *Server) configPath() string { return filepath.Join(s.dir, "server.conf") }

func (s *Server) configure(config string, login ...nats.Option) error {
	if err := os.WriteFile(s.configPath(), []byte(config), 0o600); err != nil {
		return err
	}
	conn, err := nats.Connect(s.URL, append(login, nats.RetryOnFailedConnect(true), nats.MaxReconnects(-1),
		nats.ReconnectWait(20*time.Millisecond), nats.ReconnectJitter(0, 0))...)
	if err != nil {
		return err
	}
	if s.JetStream, err = jetstream.New(conn); err != nil {
		conn.Close()
	}
	return err
}

// Reconfigure restarts the server with this text as its configuration file. JetStream is a new client, with this login.
func (s *Server) Reconfigure(ctx context.Context, config string, login ...nats.Option) error {
	s.JetStream.Conn().Close()
	s.Kill()
	if err := s.configure(config, login...); err != nil {
		return err
	}
	return s.Restart(ctx)
}

// Restart starts the server unless it is running, and waits until it answers.
func (s *Server) Restart(ctx context.Context) error {
	if err := s.Revive(); err != nil {
		return err
	}
	return localcluster.Until(ctx, func() error {
		if !s.JetStream.Conn().IsConnected() {
			return errors.New("nats-server does not answer: " + s.LastWords())
		}
		ctx, cancel := context.WithTimeout(ctx, time.Second) // the connection may be the last run's
		defer cancel()
		_, err := s.JetStream.AccountInfo(ctx)
		return err
	})
}

// Stream is the name of the stream that CreateStream makes.
const Stream = "OUTBOX"

// CreateStream makes a stream on disk for a relay's default topics, or changes it. It drops duplicates within a window; 0 is two minutes.
func (s *Server) CreateStream(ctx context.Context, window time.Duration) (jetstream.Stream, error) {
	return s.JetStream.CreateOrUpdateStream(ctx, jetstream.StreamConfig{Name: Stream, Subjects: []string{"outbox.event.*"}, Duplicates: window})
}

// Events reads all that the stream holds, in order.
func (s *Server) Events(ctx context.Context) (events []*api.Event, _ error) {
	consumer, err := s.JetStream.CreateConsumer(ctx, Stream, jetstream.ConsumerConfig{AckPolicy: jetstream.AckNonePolicy})
	if err != nil {
		return nil, err
	}
	for left := int(consumer.CachedInfo().NumPending); len(events) < left; {
		batch, err := consumer.Fetch(min(left-len(events), 1000))
		if err != nil {
			return nil, err
		}
		for message := range batch.Messages() {
			event, err := api.BrokerHeaders.Read(message.Headers().Get, message.Data())
			if events = append(events, event); err != nil {
				return nil, err
			}
		}
		if err := errors.Join(batch.Error(), ctx.Err()); err != nil {
			return nil, err
		}
	}
	return events, nil
}

// Close ends the server, and removes its data.
func (s *Server) Close() error {
	if s.JetStream != nil {
		s.JetStream.Conn().Close()
	}
	s.Kill()
	return errors.Join(s.ports.Close(), os.RemoveAll(s.dir))
}
