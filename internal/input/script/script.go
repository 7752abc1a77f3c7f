// Package script parses operations as people type them: words as in a POSIX
// shell, with keywords in any letter case.
package script

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/kballard/go-shellquote"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/internal/input/textfile"
)

// maxFileMiB leaves room for quoting and comments around the largest request.
const maxFileMiB = 4 * api.MaxRequestBytes >> 20

var startOfJSON = regexp.MustCompile(`\s([{\[]+")`)

// Script is a list of operations. Their positions count from 1.
type Script struct {
	// Ops are for the shards, and Positions has the position of each.
	Ops       []client.Op
	Positions []int
	// Statements are for SQL databases.
	Statements []Statement
	// Lines has the line at each position, if they came from a file.
	Lines []int

	words [][]string // of each of Ops
}

// Of returns a script of operations that were not typed as such.
func Of(ops ...client.Op) Script {
	s := Script{Ops: ops}
	for i := range ops {
		s.Positions = append(s.Positions, i+1)
	}
	return s
}

// Place tells where the user finds the operation at a position.
func (s Script) Place(position int) string {
	if s.Lines != nil {
		return fmt.Sprint("line ", s.Lines[position-1])
	}
	return fmt.Sprint("operation ", position)
}

// WholeScan returns the prefix of one of Ops, if that is a scan with no limit.
func (s Script) WholeScan(i int) (prefix string, ok bool) {
	words := s.words[i]
	for at := 2; at < len(words); at += 2 {
		if strings.EqualFold(words[at], "limit") {
			return "", false
		}
	}
	return words[1], strings.EqualFold(words[0], "scan")
}

// ParseArguments takes one operation from each argument.
func ParseArguments(arguments []string) (Script, error) {
	var s Script
	for i, argument := range arguments {
		if err := s.add(argument); err != nil {
			return Script{}, fmt.Errorf("operation %d: %w", i+1, err)
		}
	}
	return s, nil
}

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// ParseFile takes one operation from each line that is not empty or a comment.
func ParseFile(r io.Reader) (Script, error) {
	text, err := textfile.Read(r, maxFileMiB)
	if err != nil {
		return Script{}, err
	}
	var s Script
	number := 0
	for line := range strings.SplitSeq(lineEnds.Replace(text), "\n") {
		number++
		if !sqlVerb.MatchString(line) {
			line = cutComment(line)
		}
		if strings.TrimSpace(line) == "" {
			continue
		}
		if err := s.add(line); err != nil {
			return Script{}, fmt.Errorf("line %d: %w", number, err)
		}
		s.Lines = append(s.Lines, number)
	}
	if len(s.Lines) == 0 {
		return Script{}, errors.New("it has no operations")
	}
	return s, nil
}

// cutComment ends a line at a # that starts a word outside quotes.
func cutComment(line string) string {
	var quote byte
	startsWord := true
	for i := 0; i < len(line); i++ {
		c := line[i]
		switch {
		case c == '\\' && quote != '\'':
			i++
		case c == quote:
			quote = 0
		case quote != 0:
		case c == '"' || c == '\'':
			quote = c
		case c == '#' && startsWord:
			return line[:i]
		}
		startsWord = c == ' ' || c == '\t'
	}
	return line
}

func (s *Script) add(text string) error {
	position := len(s.Ops) + len(s.Statements) + 1
	switch {
	case position > api.MaxOperations:
		return fmt.Errorf("the request passes the limit of %d operations here", api.MaxOperations)
	case !utf8.ValidString(text) || strings.ContainsRune(text, 0):
		return errors.New("it is not UTF-8 text")
	case sqlVerb.MatchString(text):
		statement, err := parseSQL(text)
		statement.Position = position
		s.Statements = append(s.Statements, statement)
		return err
	}
	words, err := shellquote.Split(text)
	if err != nil {
		return fmt.Errorf(`%s; put a word that has a quote or \ in it between quotes of the other kind`, strings.ToLower(err.Error()))
	}
	if len(words) == 0 {
		return errors.New("it is empty")
	}
	if start := startOfJSON.FindStringSubmatch(text); start != nil && !strings.Contains(strings.Join(words, " "), start[1]) {
		return errors.New("JSON would lose its quotes here; put it between single quotes")
	}
	op, err := operation(words[0], words[1:])
	s.Ops, s.Positions, s.words = append(s.Ops, op), append(s.Positions, position), append(s.words, words)
	return err
}
