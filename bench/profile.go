package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/decree/decree/internal/cluster/route"
)

// profile has a run that is about to begin profiled, if the flag asks for that.
func (l *lab) profile(ctx context.Context, d *decree) (wait func() error) {
	if l.profiles == "" {
		return func() error { return nil }
	}
	return d.profile(ctx, l.profiles, l.duration)
}

// profile writes cpu.pprof and heap.pprof of the coordinator's leader, in a run that is about to begin. Only a node with fault hooks serves them.
func (d *decree) profile(ctx context.Context, dir string, length time.Duration) (wait func() error) {
	var work errgroup.Group
	work.Go(func() error {
		leader, err := d.Leader(ctx, d.client, route.Coordinator)
		if err := errors.Join(err, os.MkdirAll(dir, 0o750)); err != nil {
			return err
		}
		pprof := "http://" + leader.HTTP + "/debug/pprof/"
		return errors.Join(download(ctx, fmt.Sprintf("%sprofile?seconds=%d", pprof, max(1, length/time.Second)), filepath.Join(dir, "cpu.pprof")),
			download(ctx, pprof+"heap", filepath.Join(dir, "heap.pprof")))
	})
	return work.Wait
}

func download(ctx context.Context, url, path string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusOK {
		return errors.Join(err, fmt.Errorf("%s: %s: %.200s", url, response.Status, data))
	}
	return os.WriteFile(path, data, 0o600)
}
