package replica

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/fnv"
	"os"
	"runtime/debug"

	"go.etcd.io/bbolt"
)

// bbolt's first two pages each describe a version of the tree, behind a page
// header and before an FNV-1a checksum.
const (
	metaOffset = 16
	metaBytes  = 56
)

// checkLog reads a log through. Opened for writing, one that is cut or
// overwritten would make bbolt fault or panic on a goroutine of its own.
func checkLog(path string) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("it is cut short or overwritten: %v", cause)
		}
	}()
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{ReadOnly: true})
	if err != nil {
		return err
	}
	defer db.Close()
	return db.View(func(tx *bbolt.Tx) error {
		if err := checkFile(path, int64(db.Info().PageSize), tx.Size()); err != nil {
			return err
		}
		return tx.ForEach(func(_ []byte, bucket *bbolt.Bucket) error {
			return bucket.ForEach(func(_, _ []byte) error { return nil })
		})
	})
}

// checkFile wants both versions sound. bbolt would go back to the older in silence, and so forget entries or a vote.
func checkFile(path string, pageBytes, size int64) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err := file.ReadAt(make([]byte, 1), size-1); err != nil {
		return fmt.Errorf("it is cut short: %w", err)
	}
	for page := range int64(2) {
		meta, hash := make([]byte, metaBytes+8), fnv.New64a()
		if _, err := file.ReadAt(meta, page*pageBytes+metaOffset); err != nil {
			return err
		}
		if hash.Write(meta[:metaBytes]); hash.Sum64() != binary.NativeEndian.Uint64(meta[metaBytes:]) {
			return errors.New("the checksum of its header does not match")
		}
	}
	return nil
}
