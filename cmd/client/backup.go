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
	"github.com/decree/decree/internal/wire"
)

type backupJSON struct {
	File     string `json:"file"`
	Bytes    int64  `json:"bytes"`
	Checksum string `json:"checksum"`
}

func (a *app) backup() *cobra.Command {
	return &cobra.Command{
		Use:   "backup FILE",
		Short: "Write all groups, as they were at one moment, to a file",
		Long: `Write all groups, as they were at one moment, to a file, while the cluster serves.
An earlier backup at FILE is replaced only by a whole one. See decree-node restore --help.`,
		Example: "  decree backup monday.backup",
		Args:    arguments(1, 1),
		RunE: a.run(func(ctx context.Context, c *client.Client, args []string) error {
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
