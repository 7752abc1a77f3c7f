// Command mutants proves that the checks can fail. It plants the bugs of
// the .toml files one at a time, and requires the layers of testing to catch them.
// It runs in the root of the repository, and changes no file there.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
)

func main() {
	only := flag.String("only", "", "plant only the bugs with this in their names")
	control := flag.Bool("control", true, "first require each layer to pass with no bug planted")
	flag.Parse()
	if err := run(*only, *control); err != nil {
		fmt.Fprintln(os.Stderr, "mutants:", err)
		os.Exit(1)
	}
}

func run(only string, control bool) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	mutants, err := loadMutants()
	if err != nil {
		return err
	}
	if mutants = slices.DeleteFunc(mutants, func(m mutant) bool { return !strings.Contains(m.Name, only) }); len(mutants) == 0 {
		return fmt.Errorf("no bug has %q in its name", only)
	}
	var b bench
	if b.root, err = os.Getwd(); err != nil {
		return err
	}
	if b.dir, err = os.MkdirTemp("", "decree-mutants-"); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(b.dir)) }()

	if control {
		if err := b.control(ctx, mutants); err != nil {
			return err
		}
	}
	failures := 0
	for _, m := range mutants {
		fmt.Println(m.Name)
		if err := b.plant(ctx, m); ctx.Err() != nil {
			return ctx.Err()
		} else if err != nil {
			failures++
			fmt.Println("  FAILED:", err)
		}
	}
	if failures > 0 {
		return fmt.Errorf("%d of %d bugs were not caught as listed", failures, len(mutants))
	}
	fmt.Printf("caught %d of %d\n", len(mutants), len(mutants))
	return nil
}

// bench is the repository, and a directory for what is built from it.
type bench struct{ root, dir string }

func (b bench) control(ctx context.Context, mutants []mutant) error {
	fmt.Println("no bug")
	var names []string
	for _, m := range mutants {
		names = append(names, m.Layers...)
	}
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		finding, err := layerNamed(name).run(ctx, b.dir, "")
		if finding != "" {
			err = errors.New(finding)
		}
		if err != nil {
			return fmt.Errorf("%s, with no bug planted: %w", name, err)
		}
		fmt.Printf("  passes %s\n", name)
	}
	return nil
}

func (b bench) plant(ctx context.Context, m mutant) error {
	overlay, err := m.overlay(b.root, b.dir)
	if err != nil {
		return err
	}
	for _, name := range m.Layers {
		finding, err := layerNamed(name).run(ctx, b.dir, overlay)
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		if finding == "" {
			return fmt.Errorf("it survives %s", name)
		}
		fmt.Printf("  caught by %s: %.140s\n", name, finding)
	}
	return nil
}
