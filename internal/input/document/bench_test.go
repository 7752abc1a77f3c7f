package document

import (
	"encoding/json"
	"strings"
	"testing"
)

// The standard decoder only yields its tokens here, and builds no tree.
func BenchmarkScanner(b *testing.B) {
	const definition = `{"steps": [{"name": "out", "action": "http://bank/out", "compensate": "http://bank/back"},
		{"name": "in", "action": "http://bank/in", "compensate": "http://bank/back"}]}`
	b.Run("scanner", func(b *testing.B) {
		for b.Loop() {
			if _, err := ParseJSON(definition); err != nil {
				b.Fatal(err)
			}
		}
	})
	b.Run("json.Decoder", func(b *testing.B) {
		for b.Loop() {
			decoder := json.NewDecoder(strings.NewReader(definition))
			for _, err := decoder.Token(); err == nil; {
				_, err = decoder.Token()
			}
		}
	})
}
