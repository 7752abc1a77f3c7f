package document

import (
	"bytes"
	"encoding/json"
	"reflect"
	"strings"
	"testing"
	"unicode/utf8"
)

func decoded(t *testing.T, data []byte) (value any) { // whatever JSON can hold
	t.Helper()
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	if err := decoder.Decode(&value); err != nil {
		t.Fatalf("%s: %v", data, err)
	}
	return value
}

func FuzzJSONAgreesWithTheStandardDecoder(f *testing.F) {
	for _, seed := range []string{`1`, ` "a\\" `, `[]`, `{"":{},"a\"":[null,true,-1.50e+3,"\u00e9\n\u0001\ud83d"]}`, "[\r\n12345678901234567890\t]", `{"a":`, ``} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		v, err := ParseJSON(text)
		if (err == nil) != json.Valid([]byte(text)) {
			t.Fatalf("%q gave %v", text, err)
		}
		if err == nil && utf8.ValidString(text) && !reflect.DeepEqual(decoded(t, []byte(text)), decoded(t, v.AppendJSON(nil))) {
			t.Fatalf("%q became %s", text, v.JSON())
		}
	})
}

func TestYAML(t *testing.T) {
	for text, want := range map[string]string{
		"a: [1.50, True, ~, no, 2026-01-02, '7']":           `{"a":[1.50,true,null,"no","2026-01-02","7"]}`,
		"---\nx: &x {a: 1, b: 2}\ny: {<<: *x, b: 3}\n---\n": `{"x":{"a":1,"b":2},"y":{"b":3,"a":1}}`,
		"a: 1\nzip: 01234": "line 2: 01234 is ambiguous",
		"a: 1\n---\nb: 2":  "line 2: a second document",
		"a: &a [*a]":       "passes the limit",
		"a: !secret x":     "line 1: the tag !secret",
		"# nothing":        "it is empty",
		"a: 1\n\tb: 2":     "is not valid YAML: line 2",
		"{\"a\": 1,\n}":    "line 2: it is not valid JSON",
		"a: &a " + strings.Repeat("x", 1<<19) + "\nb: [*a, *a]": "passes the limit",
	} {
		v, err := Parse(text)
		if err == nil && v.JSON() != want || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%.60q gave %.80s, %v; want %s", text, v.JSON(), err, want)
		}
	}
}

func TestJSONKeepsLinesAndNumbersAsWritten(t *testing.T) {
	v, err := ParseJSON("\n{\"a\": 1.50e+3,\r\n\n\"b\\n\":\n [\n\"x\\ny\", null\n,12345678901234567890123], \"c\": false}")
	if want := `{"a":1.50e+3,"b\n":["x\ny",null,12345678901234567890123],"c":false}`; err != nil || v.JSON() != want {
		t.Fatalf("got %s, %v", v.JSON(), err)
	}
	list := v.Items[1]
	if lines := []int{v.Line, v.Items[0].Line, list.Line, list.Items[0].Line, list.Items[2].Line}; !reflect.DeepEqual(lines, []int{2, 2, 5, 6, 7}) {
		t.Errorf("the lines are %v", lines)
	}
}
