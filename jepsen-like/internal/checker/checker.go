// Package checker judges histories. Each checker is a function of the history
// alone, and returns no anomaly if it is valid.
package checker

import (
	"fmt"
	"strings"

	"github.com/decree/decree/jepsen-like/internal/history"
)

// Anomaly is something that a correct system cannot have done.
type Anomaly struct {
	// Kind is a short name, such as "G-single".
	Kind string `json:"kind"`
	// Story says what is wrong, a sentence a line.
	Story string `json:"story"`
	// Ops are those that the story names.
	Ops []history.Op `json:"ops,omitempty"`
}

func (a Anomaly) String() string {
	lines := []string{a.Kind + ": " + strings.ReplaceAll(a.Story, "\n", "\n  ")}
	for _, op := range a.Ops {
		lines = append(lines, "    "+op.String())
	}
	return strings.Join(lines, "\n")
}

// maxPerKind keeps one bug from burying the report under its repeats.
const maxPerKind = 3

type findings []Anomaly

func (f *findings) add(kind string, ops []history.Op, format string, args ...any) {
	earlier := 0
	for _, anomaly := range *f {
		if anomaly.Kind == kind {
			earlier++
		}
	}
	if earlier < maxPerKind {
		*f = append(*f, Anomaly{kind, fmt.Sprintf(format, args...), ops})
	}
}

func about(ops ...history.Op) []history.Op { return ops }
