package campaign

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
)

func TestACampaignGoesOnWhereItWasInterrupted(t *testing.T) {
	var made []string
	interruptAt, wrong := 3, ""
	track := func(name string, goal int) Track {
		return Track{name, goal, "", func(_ context.Context, number int) (Counts, string, error) {
			if len(made) == interruptAt {
				return nil, "", context.Canceled
			}
			made = append(made, fmt.Sprint(name, number))
			return Counts{name: 10}, wrong, nil
		}, false}
	}
	c := Campaign{Dir: t.TempDir(), Version: "v1", Tracks: []Track{track("a", 20), track("b", 40)}}
	if err := c.Run(t.Context(), io.Discard); !errors.Is(err, context.Canceled) {
		t.Fatal(err)
	}
	path := filepath.Join(c.Dir, ledgerFile)
	data, err := os.ReadFile(path)
	if err := errors.Join(err, os.WriteFile(path, append(data, `{"track": "a", "cou`...), 0o600)); err != nil {
		t.Fatal(err)
	}
	interruptAt, c.Version = -1, "v2"
	var out strings.Builder
	if err := c.Run(t.Context(), &out); err != nil || fmt.Sprint(made) != "[a0 b0 b1 a1 b2 b3]" ||
		!strings.Contains(out.String(), "[v1 v2]") || !strings.Contains(out.String(), "40 b, of 40") {
		t.Errorf("it made %v: %v\n%s", made, err, &out)
	}

	// An anomaly ends a sitting, and no later one hides it.
	wrong, c.Tracks[0].Goal = "seed 7", 50
	for _, want := range []int{7, 9} {
		if err := c.Run(t.Context(), &out); !errors.Is(err, ErrAnomaly) || len(made) != want {
			t.Errorf("it made %v: %v", made, err)
		}
		wrong = ""
	}
}

func TestLanesRunSideBySide(t *testing.T) {
	meet := make(chan struct{})
	track := func(name string, step func()) Track {
		return Track{name, 3, name, func(context.Context, int) (Counts, string, error) {
			step()
			return Counts{name: 1}, "", nil
		}, false}
	}
	c := Campaign{Dir: t.TempDir(), Tracks: []Track{track("a", func() { meet <- struct{}{} }), track("b", func() { <-meet })}}
	var out strings.Builder
	if err := c.Run(t.Context(), &out); err != nil || !strings.Contains(out.String(), "6 steps") {
		t.Errorf("%v\n%s", err, &out)
	}
}

func TestAStepThatIsAloneHasNoOtherBesideIt(t *testing.T) {
	var running atomic.Int32
	track := func(name string, alone bool) Track {
		return Track{name, 100, name, func(context.Context, int) (Counts, string, error) {
			defer running.Add(-1)
			if running.Add(1) > 1 {
				return nil, "two steps ran at once", nil
			}
			for range 1000 {
				runtime.Gosched()
			}
			return Counts{name: 1}, "", nil
		}, alone}
	}
	c := Campaign{Dir: t.TempDir(), Tracks: []Track{track("a", true), track("b", false)}}
	var out strings.Builder
	if err := c.Run(t.Context(), &out); err != nil || !strings.Contains(out.String(), "200 steps") {
		t.Errorf("%v\n%s", err, &out)
	}
}
