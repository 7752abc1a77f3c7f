// Package script parses operations as people type them: words as in a POSIX
// shell, with keywords in any letter case.
package script

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"github.com/kballard/go-shellquote"

	"github.com/decree/decree/api"
	"github.com/decree/decree/client"
	"github.com/decree/decree/internal/textfile"
)

// maxFileMiB leaves room for quoting and comments around the largest request.
const maxFileMiB = 4 * api.MaxRequestBytes >> 20

// Script is a list of operations.
type Script struct {
	Ops []client.Op
	// Lines has each operation's line, if they came from a file.
	Lines []int
}

// ParseArguments takes one operation from each argument.
func ParseArguments(arguments []string) (Script, error) {
	var s Script
	for i, argument := range arguments {
		op, err := parse(argument)
		if err != nil {
			return Script{}, fmt.Errorf("operation %d: %w", i+1, err)
		}
		s.Ops = append(s.Ops, op)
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
		if line = cutComment(line); strings.TrimSpace(line) == "" {
			continue
		}
		op, err := parse(line)
		if len(s.Ops) == api.MaxOperations {
			err = fmt.Errorf("the request passes the limit of %d operations here", api.MaxOperations)
		}
		if err != nil {
			return Script{}, fmt.Errorf("line %d: %w", number, err)
		}
		s.Ops, s.Lines = append(s.Ops, op), append(s.Lines, number)
	}
	if len(s.Ops) == 0 {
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

func parse(text string) (client.Op, error) {
	if !utf8.ValidString(text) || strings.ContainsRune(text, 0) {
		return client.Op{}, errors.New("it is not UTF-8 text")
	}
	words, err := shellquote.Split(text)
	if err != nil {
		return client.Op{}, fmt.Errorf(`%s; put a word that has a quote or \ in it between quotes of the other kind`, strings.ToLower(err.Error()))
	}
	if len(words) == 0 {
		return client.Op{}, errors.New("it is empty")
	}
	return operation(words[0], words[1:])
}
