package definition

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/decree/decree/internal/input/document"
)

// maxDuration keeps sums of times far from overflowing.
const maxDuration = 366 * 24 * time.Hour

// reader takes typed values from a document, and keeps the first error.
type reader struct {
	place func() string // names the step that is being read, if any
	err   error
}

func (r *reader) fail(line int, field, format string, args ...any) {
	if r.err != nil {
		return
	}
	place := fmt.Sprint("line ", line)
	if r.place != nil {
		place += ", " + r.place()
	}
	if field != "" {
		place += ", " + field
	}
	r.err = fmt.Errorf("%s: %s", place, fmt.Sprintf(format, args...))
}

// fields is an object whose keys are known.
type fields struct{ document.Value }

// get takes null for absent.
func (f fields) get(key string) (document.Value, bool) {
	v, found := f.Child(key)
	return v, found && !v.IsNull()
}

func (r *reader) fields(v document.Value, known ...string) fields {
	if v.Kind != document.Object {
		r.fail(v.Line, v.Key, "expected an object with fields such as %q", known[0])
		return fields{}
	}
	for i, item := range v.Items {
		if !slices.Contains(known, item.Key) {
			r.fail(item.Line, v.Key, "unknown field %.40q; the fields are %s", item.Key, strings.Join(known, ", "))
		} else if slices.ContainsFunc(v.Items[:i], func(other document.Value) bool { return other.Key == item.Key }) {
			r.fail(item.Line, v.Key, "%q is given twice", item.Key)
		}
		if r.err != nil {
			return fields{}
		}
	}
	return fields{v}
}

// distinct refuses a key that is given twice, at any depth: services differ in which one they take.
func (r *reader) distinct(v document.Value) {
	seen := map[string]bool{}
	for _, item := range v.Items {
		if v.Kind == document.Object && seen[item.Key] {
			r.fail(item.Line, "", "%.40q is given twice", item.Key)
		}
		seen[item.Key] = true
		r.distinct(item)
	}
}

func (r *reader) duration(f fields, key string) int64 {
	v, given := f.get(key)
	if !given {
		return 0
	}
	d, err := time.ParseDuration(v.Text)
	switch {
	case err != nil:
		r.fail(v.Line, key, `%.40s is not a duration such as "500ms", "30s", "10m" or "48h"; the largest unit is h`, v.JSON())
	case d < time.Millisecond || d > maxDuration:
		r.fail(v.Line, key, "%v is not from 1ms to %vh", d, maxDuration.Hours())
	}
	return int64(d)
}

func (r *reader) count(f fields, key string) uint32 {
	v, given := f.get(key)
	n, err := strconv.ParseUint(v.Text, 10, 31)
	if given && (err != nil || n == 0) {
		r.fail(v.Line, key, "%.40s is not a whole number above 0", v.JSON())
	}
	return uint32(n)
}

func (r *reader) flag(f fields, key string) bool {
	v, given := f.get(key)
	if given && v.Text != "true" && v.Text != "false" {
		r.fail(v.Line, key, "%.40s is neither true nor false", v.JSON())
	}
	return v.Text == "true"
}

// texts returns the fields of an object that has only single values.
func (r *reader) texts(f fields, key string) []document.Value {
	v, given := f.get(key)
	if given && v.Kind != document.Object {
		r.fail(v.Line, key, "expected an object of names and texts")
		return nil
	}
	r.distinct(v)
	for _, item := range v.Items {
		if item.Kind == document.List || item.Kind == document.Object || item.IsNull() {
			r.fail(item.Line, key, "the value of %.40q is not text", item.Key)
		}
	}
	return v.Items
}
