package definition

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/input/document"
)

// withInput puts input that came beside a definition where the definition could have had it.
func withInput(root document.Value, input string) (document.Value, error) {
	if input == "" || root.Kind != document.Object {
		return root, nil
	}
	if len(input) > api.MaxInputBytes {
		return root, fmt.Errorf("its input has %d bytes; the limit is %d KiB", len(input), api.MaxInputBytes>>10)
	}
	if _, twice := root.Child(inputName); twice {
		return root, errors.New("it has an input of its own, and was given another")
	}
	v, err := document.ParseJSON(strings.TrimPrefix(input, "\uFEFF"))
	if err == nil && !utf8.ValidString(input) {
		err = errors.New("it is not UTF-8 text")
	}
	if err != nil {
		return root, fmt.Errorf("its input: %w", err)
	}
	v.Key = inputName
	root.Items = append(root.Items, v)
	return root, nil
}

func (p *parser) readInput(f fields) {
	v, given := f.get(inputName)
	if !given {
		return
	}
	p.distinct(v)
	p.input, p.plan.Input = v, v.JSON()
	if !p.template {
		p.fail(v.Line, inputName, `only a template takes input; add "template": true`)
	}
	if size := len(p.plan.GetInput()); size > api.MaxInputBytes {
		p.fail(v.Line, inputName, "it has %d bytes; the limit is %d KiB", size, api.MaxInputBytes>>10)
	}
}

// findInput gives the real value, so that a start which lacks it is refused before anything runs.
func (p *parser) findInput(path []string) (document.Value, error) {
	switch {
	case p.plan.GetInput() != "":
		return descend(p.input, "the input", path[1:])
	case p.Draft:
		return standIn, nil
	default:
		return null, errors.New("the saga was given no input")
	}
}

func (p *parser) onlyInput(what string) lookup {
	return func(path []string) (document.Value, error) {
		if path[0] != inputName {
			return null, errors.New(what + " can refer only to the input")
		}
		return p.findInput(path)
	}
}

var labelKey = regexp.MustCompile(`^[\pL\pN_][\pL\pM\pN_./-]{0,63}$`)

// labels are filled in at once, since a list goes by them.
func (p *parser) labels(f fields) (labels []string) {
	for _, item := range p.texts(f, "labels") {
		value, err := item.Text, error(nil)
		if p.template {
			value, err = fill(value, asText(p.onlyInput("a label")), verbatim)
		}
		switch {
		case err != nil:
			p.fail(item.Line, "labels", "%v", err)
		case !labelKey.MatchString(item.Key):
			p.fail(item.Line, "labels", "%.40q: use up to 64 letters, digits and _ . / -", item.Key)
		case api.ValidateName(value) != nil:
			p.fail(item.Line, "labels", "%s: a value has up to %d bytes, and no control characters", item.Key, api.MaxNameBytes)
		case len(labels) == api.MaxLabels:
			p.fail(item.Line, "labels", "the limit is %d", api.MaxLabels)
		}
		labels = append(labels, item.Key+"="+value)
	}
	slices.Sort(labels)
	return labels
}
