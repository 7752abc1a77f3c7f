// Command dist builds the release archives and the SDKs' packages. See "make dist".
package main

import (
	"archive/tar"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/decree/decree/internal/local/localsdk"
)

func main() {
	version := flag.String("version", "unknown", "what the archives are called after")
	ldflags := flag.String("ldflags", "", "the linker's flags, which stamp the version in")
	targets := flag.String("targets", "linux/amd64,linux/arm64,darwin/amd64,darwin/arm64", "`OS/ARCH,...`")
	out := flag.String("out", "dist", "the `DIR` for the archives")
	flag.Parse()
	if err := release(*out, *version, *ldflags, strings.Split(*targets, ",")); err != nil {
		fmt.Fprintln(os.Stderr, "dist:", err)
		os.Exit(1)
	}
}

func release(out, version, ldflags string, targets []string) error {
	if err := os.MkdirAll(out, 0o755); err != nil {
		return err
	}
	var sums []byte
	for _, target := range targets {
		system, arch, _ := strings.Cut(target, "/")
		name := fmt.Sprintf("decree-%s-%s-%s", version, system, arch)
		sum, err := pack(filepath.Join(out, name+".tar.gz"), func(stage string) error {
			return assemble(filepath.Join(stage, name), ldflags, "CGO_ENABLED=0", "GOOS="+system, "GOARCH="+arch)
		})
		if err != nil {
			return fmt.Errorf("%s: %w", target, err)
		}
		sums = fmt.Appendf(sums, "%x  %s.tar.gz\n", sum, name)
		fmt.Println(filepath.Join(out, name+".tar.gz"))
	}
	for _, sdk := range localsdk.All {
		lines, err := packSDK(context.Background(), sdk, out)
		if localsdk.Skippable(err) {
			fmt.Fprintln(os.Stderr, "dist: a package is SKIPPED, because", err)
		} else if err != nil {
			return err
		}
		sums = append(sums, lines...)
	}
	return os.WriteFile(filepath.Join(out, "SHA256SUMS"), sums, 0o644)
}

func assemble(dir, ldflags string, env ...string) error {
	for _, pattern := range []string{"README.md", "CHANGELOG.md", "docs/*", "deploy/*", "api/*.proto", "api/openapi.json"} {
		paths, _ := filepath.Glob(pattern) // it is well formed
		for _, path := range paths {
			data, err := os.ReadFile(path)
			if err := errors.Join(err, os.MkdirAll(filepath.Join(dir, filepath.Dir(path)), 0o755), os.WriteFile(filepath.Join(dir, path), data, 0o644)); err != nil {
				return err
			}
		}
	}
	for program, source := range map[string]string{"decree": "./cmd/client", "decree-node": "./cmd/node"} {
		build := exec.Command("go", "build", "-trimpath", "-ldflags", "-s -w "+ldflags, "-o", filepath.Join(dir, program), source)
		build.Env, build.Stderr = append(os.Environ(), env...), os.Stderr
		if err := build.Run(); err != nil {
			return err
		}
	}
	return nil
}

// pack archives what fill puts into an empty directory, and returns the archive's checksum.
func pack(path string, fill func(stage string) error) (sum []byte, err error) {
	stage, err := os.MkdirTemp("", "decree-dist-")
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(stage)) }()
	if err := fill(stage); err != nil {
		return nil, err
	}
	file, err := os.Create(path)
	if err != nil {
		return nil, err
	}
	hash := sha256.New()
	compressed := gzip.NewWriter(io.MultiWriter(file, hash))
	archive := tar.NewWriter(compressed)
	err = errors.Join(addAll(archive, os.DirFS(stage)), archive.Close(), compressed.Close(), file.Close())
	return hash.Sum(nil), err
}

// addAll leaves the builder's user out, unlike tar.Writer.AddFS.
func addAll(archive *tar.Writer, files fs.FS) error {
	return fs.WalkDir(files, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		info, infoErr := entry.Info()
		data, readErr := fs.ReadFile(files, name)
		if err := errors.Join(infoErr, readErr); err != nil {
			return err
		}
		if err := archive.WriteHeader(&tar.Header{Name: name, Mode: int64(info.Mode().Perm()), Size: info.Size(), ModTime: info.ModTime()}); err != nil {
			return err
		}
		_, err = archive.Write(data)
		return err
	})
}
