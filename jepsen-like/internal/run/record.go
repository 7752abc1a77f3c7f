package run

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/decree/decree/jepsen-like/internal/fault"
	"github.com/decree/decree/jepsen-like/internal/history"
	"github.com/decree/decree/jepsen-like/internal/workload"
)

const (
	historyFile = "history.jsonl"
	recordFile  = "run.json"
)

// Record is what is known of a run besides its history.
type Record struct {
	Options
	// Families are the kinds of fault that were selected.
	Families []string `json:"families"`
	// LeftOut says which of "all" this machine could not do, and why.
	LeftOut string       `json:"left_out,omitempty"`
	Blows   []fault.Blow `json:"blows"`
	// Calm is when the last fault had been undone.
	Calm  time.Duration `json:"calm"`
	Ended time.Duration `json:"ended"`
	// Operations counts the history's, so that one cut short is not taken for whole.
	Operations int `json:"operations"`
	// SnapshotsInstalled counts the times that a follower caught up by a snapshot.
	SnapshotsInstalled int `json:"snapshots_installed"`
	// Problems are failures that the history does not show, such as a node's panic.
	Problems []string `json:"problems"`
}

func (r *Record) note(err error) {
	if err != nil {
		r.Problems = append(r.Problems, err.Error())
	}
}

func (r *Record) save(dir string, ops []history.Op) error {
	r.Operations = len(ops)
	text, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(dir, recordFile), append(text, '\n'), 0o600); err != nil {
		return err
	}
	return history.Save(filepath.Join(dir, historyFile), ops)
}

// Recheck judges a saved run again.
func Recheck(dir string) (*Result, error) {
	path := filepath.Join(dir, recordFile)
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("%s is not a run's folder: %w", dir, err)
	}
	var record Record
	if err := json.Unmarshal(text, &record); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	kind, err := workload.Find(record.Workload)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	ops, err := history.Load(filepath.Join(dir, historyFile))
	if err != nil {
		return nil, err
	}
	if len(ops) != record.Operations {
		return nil, fmt.Errorf("%s has %d operations, and the run made %d", historyFile, len(ops), record.Operations)
	}
	return judge(record, ops, kind), nil
}
