package callout

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"sync/atomic"
)

// reloadable is what some files held when they last loaded. That is nil if none is configured.
type reloadable[T any] struct {
	read    func() (*T, error)
	current atomic.Pointer[T]
}

func (r *reloadable[T]) load() error {
	value, err := r.read()
	if err == nil {
		r.current.Store(value)
	}
	return err
}

// Reload reads the signing key and the authorities again. What does not load stays as it was.
func (p policy) Reload() error { return errors.Join(p.authorities.load(), p.key.load()) }

const minKeyBytes = 16

func (c Config) readKey() (*[]byte, error) {
	if c.KeyFile == "" {
		return nil, nil
	}
	key, err := os.ReadFile(c.KeyFile)
	if key = bytes.TrimSpace(key); err == nil && len(key) < minKeyBytes {
		err = fmt.Errorf("the key has %d bytes; the least is %d", len(key), minKeyBytes)
	}
	if err != nil {
		return nil, fmt.Errorf("--service-key-file: %w", err)
	}
	return &key, nil
}
