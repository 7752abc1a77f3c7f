package script

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// Statement is one "sql" operation.
type Statement struct {
	// Position is its place among all operations, from 1.
	Position int
	Resource string
	Text     string
	// Rows, if set, is how many rows it must affect.
	Rows *int64
}

// The statement is the rest of the line as it stands, since SQL has quotes and a # of its own.
var (
	sqlVerb = regexp.MustCompile(`(?i)^\s*sql(\s|$)`)
	sqlLine = regexp.MustCompile(`(?is)^\s*sql\s+(\S+)\s+(?:rows[\s=]+(\S+)(?:\s+|$))?(.*?)[\s;]*$`)
	// ROLLBACK TO a savepoint is no such statement.
	control = regexp.MustCompile(`(?is)^(?:\s|/\*.*?\*/|--[^\n]*\n)*(begin|start\s+transaction|commit|end|abort|prepare\s+transaction|xa|` +
		`rollback(?:\s+(?:work|transaction))?(?:\s+(?:and|prepared)|\s*$|\s*[-/;]))(?:\b|$)`)
)

func parseSQL(text string) (Statement, error) {
	match := sqlLine.FindStringSubmatch(text)
	if match == nil || match[3] == "" {
		return Statement{}, errors.New("expected sql NAME [rows N] STATEMENT")
	}
	s := Statement{Resource: match[1], Text: match[3]}
	if match[2] != "" {
		rows, err := number(match[2])
		if err != nil || rows < 0 {
			return Statement{}, fmt.Errorf("rows %.40q is not a count", match[2])
		}
		s.Rows = &rows
	}
	if word := control.FindStringSubmatch(s.Text); word != nil {
		return Statement{}, fmt.Errorf("leave %s out: Decree begins and ends the transaction", strings.ToUpper(strings.Fields(word[1])[0]))
	}
	return s, nil
}

// Body is the same for two scripts if and only if they do the same.
func (s Script) Body() string {
	var body strings.Builder
	for _, statement := range s.Statements {
		rows := int64(-1)
		if statement.Rows != nil {
			rows = *statement.Rows
		}
		fmt.Fprintf(&body, "%d %q %d %q\n", statement.Position, statement.Resource, rows, statement.Text)
	}
	for _, words := range s.words {
		fmt.Fprintf(&body, "%q %q\n", strings.ToLower(words[0]), words[1:])
	}
	return body.String()
}
