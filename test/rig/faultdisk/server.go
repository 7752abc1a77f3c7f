package faultdisk

import (
	"errors"
	"fmt"
	"io"
	"log"
	"net/rpc"
	"os"
	"os/signal"
	"sync"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
)

const (
	dirVariable = "DECREE_FAULTDISK"
	serviceName = "Disk"
)

var canServe bool

// ServeIfAsked comes first in main or TestMain. In a process that Mount has started, it does not return.
func ServeIfAsked() {
	dir := os.Getenv(dirVariable)
	if canServe = true; dir == "" {
		return
	}
	if err := serve(dir); err != nil {
		fmt.Fprintln(os.Stderr, "faultdisk:", err)
		os.Exit(1)
	}
	os.Exit(0)
}

// serve lasts until the parent's end of standard input is closed, which its death does too.
func serve(dir string) error {
	s, calls := &server{dir: dir, volume: newVolume(newTree())}, rpc.NewServer()
	if err := calls.RegisterName(serviceName, s); err != nil {
		return err
	}
	signal.Ignore(syscall.SIGPIPE)
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	// ServeConn would wait for the calls under way, and AwaitCut may never end.
	input, feed := io.Pipe()
	go calls.ServeConn(pipes{input, os.Stdout})
	go func() {
		_, _ = io.Copy(feed, os.Stdin) // an error is an end too
		stop <- syscall.SIGHUP
	}()
	<-stop
	s.mu.Lock() // for good, so that nothing is mounted again
	return s.unmount()
}

type pipes struct {
	io.Reader
	io.WriteCloser
}

type none = struct{}

// server has a method for each of Disk's.
type server struct {
	dir     string
	mu      sync.Mutex
	volume  *volume
	mounted bool
}

func (s *server) power() *power {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.volume.power
}

func (s *server) mount() error {
	root := os.Geteuid() == 0
	kernel, err := fuse.NewServer(s.volume, s.dir, &fuse.MountOptions{Name: "faultdisk", DirectMountStrict: root,
		DisableXAttrs: true, DisableReadDirPlus: true, ExplicitDataCacheControl: true, DisableSplice: true,
		Logger: log.New(io.Discard, "", 0), // it would report every aborted connection
		PanicHandler: func(cause any) fuse.Status {
			_ = detach(s.dir) // the panic says more
			panic(cause)
		}})
	if s.mounted = err == nil; s.mounted {
		go kernel.Serve()
	}
	return err
}

func (s *server) unmount() error {
	if !s.mounted {
		return nil
	}
	s.mounted = false
	s.volume.end()
	return detach(s.dir)
}

func (s *server) Mount(none, *none) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.mount()
}

func (s *server) Unmount(none, *none) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.unmount(); err != nil {
		return err
	}
	return s.volume.tree.root.export(s.dir)
}

func (s *server) PowerOn(loss Loss, lost *int) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.unmount(); err != nil {
		return err
	}
	var survivor *tree
	survivor, *lost = s.volume.tree.survivor(loss)
	s.volume = newVolume(survivor)
	return s.mount()
}

func (s *server) Stall(what Stall, _ *none) error {
	s.power().setStall(what)
	return nil
}

func (s *server) Cut(none, *none) error {
	s.power().cutNow()
	return nil
}

func (s *server) Resume(none, *none) error {
	s.power().resume()
	return nil
}

func (s *server) CutAt(moment Moment, _ *none) error { return s.power().cutAt(moment) }

func (s *server) AwaitCut(_ none, operation *string) error {
	if *operation = s.power().awaitCut(); *operation == "" {
		return errors.New("the power was cut before the moment came")
	}
	return nil
}
