package main

import (
	"go/parser"
	"go/token"
	"strings"
	"testing"
)

const root = "../.."

func TestEveryMutantStillFitsTheSource(t *testing.T) {
	mutants, err := loadMutants()
	if err != nil || len(mutants) == 0 {
		t.Fatalf("loaded %d mutants: %v", len(mutants), err)
	}
	for _, m := range mutants {
		source, err := m.source(root)
		if err == nil {
			_, err = parser.ParseFile(token.NewFileSet(), m.File, source, 0)
		}
		if err != nil {
			t.Errorf("%s: %v", m.Name, err)
		}
	}
}

func TestTextThatIsAbsentOrAmbiguousIsRefused(t *testing.T) {
	for _, old := range []string{"no such text", "return"} {
		if _, err := (mutant{File: "fsm/fsm.go", Old: old}).source(root); err == nil || !strings.Contains(err.Error(), "must once") {
			t.Errorf("replacing %q: got %v", old, err)
		}
	}
}
