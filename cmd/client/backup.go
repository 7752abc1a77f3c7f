package main

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/decree/decree/client"
	"github.com/decree/decree/internal/cluster/backup"
	"github.com/decree/decree/internal/wire"
)

type backupJSON struct {
	File     string `json:"file"`
	Bytes    int64  `json:"bytes"`
	Checksum string `json:"checksum"`
}

func (a *app) backup() *cobra.Command {
	return &cobra.Command{
		Use:   "backup [verify] FILE",
		Short: "Write all groups, as they were at one moment, to a file",
		Long: `Write all groups, as they were at one moment, to a file, while the cluster serves.
An earlier backup at FILE is replaced only by a whole one. See decree-node restore --help.

With verify, read all of FILE as a restore would, and tell what it holds. That needs no cluster.`,
		Example: "  decree backup monday.backup\n  decree backup verify monday.backup",
		Args: func(command *cobra.Command, args []string) error {
			if len(args) > 0 && args[0] == "verify" {
				return arguments(2, 2)(command, args)
			}
			return arguments(1, 1)(command, args)
		},
		RunE: a.run(func(ctx context.Context, c *client.Client, args []string) error {
			if len(args) == 2 {
				return a.verifyBackup(args[1])
			}
			done, err := a.saveBackup(ctx, c, args[0])
			if err == nil {
				a.object(done, func() {
					a.printf("%s: %s, checksum %s\n", done.File, humanize.IBytes(uint64(done.Bytes)), done.Checksum)
				})
			}
			return err
		}),
	}
}

type verifiedJSON struct {
	File     string    `json:"file"`
	Checksum string    `json:"checksum"`
	Cluster  string    `json:"cluster"`
	Taken    time.Time `json:"taken"`
	Keys     uint64    `json:"keys"`
	Names    uint64    `json:"names"`
}

func (p *printer) verifyBackup(path string) error {
	file, err := backup.Open(path)
	if err != nil {
		return fmt.Errorf("the backup %s: %w", path, err)
	}
	defer file.Close()
	contents, err := file.Verify()
	if err != nil {
		return fmt.Errorf("the backup %s: %w", path, err)
	}
	v := verifiedJSON{path, file.Checksum, file.GetClusterConfig().GetCluster(), time.Unix(file.GetTaken(), 0).UTC(), contents.Keys, contents.Names}
	p.object(v, func() {
		p.printf("%s is sound: cluster %s as of %s, with %d keys and %d idempotency keys; checksum %s\n",
			path, v.Cluster, v.Taken.Format(time.RFC3339), v.Keys, v.Names, v.Checksum)
	})
	return nil
}

func checkReplaceable(path string) error {
	if info, err := os.Stat(path); path == "-" || err == nil && !info.Mode().IsRegular() {
		return usageError{fmt.Errorf("%s is not a plain file", path)}
	}
	old, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer old.Close()
	start, err := io.ReadAll(io.LimitReader(old, int64(len(wire.BackupMagic))))
	if len(start) > 0 && string(start) != wire.BackupMagic {
		return fmt.Errorf("%s exists and is no backup, so it is left alone", path)
	}
	return err
}

func (a *app) saveBackup(ctx context.Context, c *client.Client, path string) (backupJSON, error) {
	if err := checkReplaceable(path); err != nil {
		return backupJSON{}, err
	}
	file, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".*.partial")
	if err != nil {
		return backupJSON{}, fmt.Errorf("cannot write in %s: %w", filepath.Dir(path), errors.Unwrap(err))
	}
	defer func() { _ = os.Remove(file.Name()) }() // it is gone if all went well
	last, said := "", time.Now()
	checksum, err := c.Backup(ctx, file, func(group string, bytes int64) {
		if group != last || time.Since(said) > time.Second {
			last, said = group, time.Now()
			fmt.Fprintf(a.errs, "reading %s, %s so far\n", group, humanize.IBytes(uint64(bytes)))
		}
	})
	info, statErr := file.Stat()
	if err := errors.Join(err, statErr, file.Sync(), file.Close()); err != nil {
		return backupJSON{}, err
	}
	if err := os.Rename(file.Name(), path); err != nil {
		return backupJSON{}, err
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return backupJSON{}, err
	}
	return backupJSON{path, info.Size(), hex.EncodeToString(checksum)}, errors.Join(dir.Sync(), dir.Close())
}
