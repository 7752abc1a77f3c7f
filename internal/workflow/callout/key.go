package callout

import (
	"bytes"
	"fmt"
	"os"
	"sync/atomic"
)

const minKeyBytes = 16

// signingKey is the key in a file, as it last loaded. There is none if the path is empty.
type signingKey struct {
	path    string
	current atomic.Pointer[[]byte]
}

func (k *signingKey) load() error {
	if k.path == "" {
		return nil
	}
	key, err := os.ReadFile(k.path)
	if key = bytes.TrimSpace(key); err == nil && len(key) < minKeyBytes {
		err = fmt.Errorf("the key has %d bytes; the least is %d", len(key), minKeyBytes)
	}
	if err != nil {
		return fmt.Errorf("--service-key-file: %w", err)
	}
	k.current.Store(&key)
	return nil
}

// Reload reads the caller's files again. What does not load stays as it was.
func (p policy) Reload() error { return p.key.load() }
