// Package textfile reads files that people write in an editor.
package textfile

import (
	"fmt"
	"io"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Read returns a file's text without its byte-order mark, decoded if that says
// UTF-16. It refuses a file of more than limitMiB.
func Read(r io.Reader, limitMiB int) (string, error) {
	limit := int64(limitMiB) << 20
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), limit+1))
	if int64(len(text)) > limit {
		return "", fmt.Errorf("it is larger than the limit of %d MiB", limitMiB)
	}
	return string(text), err
}

// ReadFile is Read for the file at a path.
func ReadFile(path string, limitMiB int) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	return Read(file, limitMiB)
}
