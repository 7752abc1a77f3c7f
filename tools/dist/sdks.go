package main

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/decree/decree/internal/local/localsdk"
)

// packSDK puts an SDK's package into out, and returns its lines for SHA256SUMS.
func packSDK(ctx context.Context, sdk localsdk.SDK, out string) (sums []byte, err error) {
	// The SDK names its file, and out may hold those of earlier releases.
	stage, err := os.MkdirTemp("", "decree-dist-")
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(stage)) }()
	if err := sdk.Make(ctx, os.Stderr, "dist", "OUT="+stage); err != nil {
		return nil, err
	}
	packages, _ := filepath.Glob(filepath.Join(stage, "decree-*")) // it is well formed
	if len(packages) == 0 {
		return nil, fmt.Errorf("sdk/%s has made no package", sdk.Name)
	}
	for _, path := range packages {
		data, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		name := filepath.Base(path)
		if err := os.WriteFile(filepath.Join(out, name), data, 0o644); err != nil {
			return nil, err
		}
		sums = fmt.Appendf(sums, "%x  %s\n", sha256.Sum256(data), name)
		fmt.Println(filepath.Join(out, name))
	}
	return sums, nil
}
