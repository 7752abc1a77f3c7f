package main

import (
	"bytes"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/pelletier/go-toml/v2"
)

//go:embed *.toml
var catalogue embed.FS

// mutant is a bug, as a replacement of text in one file.
type mutant struct {
	Name     string
	Layers   []string
	File     string
	Old, New string
	// Import is a package that the new text needs, and the file lacks.
	Import string
}

func loadMutants() (all []mutant, _ error) {
	files, err := catalogue.ReadDir(".")
	if err != nil {
		return nil, err
	}
	for _, each := range files {
		var file struct{ Mutant []mutant }
		data, err := catalogue.ReadFile(each.Name())
		if err := errors.Join(err, toml.NewDecoder(bytes.NewReader(data)).DisallowUnknownFields().Decode(&file)); err != nil {
			return nil, fmt.Errorf("%s: %w", each.Name(), err)
		}
		all = append(all, file.Mutant...)
	}
	for _, m := range all {
		if len(m.Layers) == 0 {
			return nil, fmt.Errorf("%s: it lists no layer", m.Name)
		}
		for _, name := range m.Layers {
			if layerNamed(name) == nil {
				return nil, fmt.Errorf("%s: there is no layer %q", m.Name, name)
			}
		}
	}
	return all, nil
}

// source returns the file with the bug in it.
func (m mutant) source(root string) (string, error) {
	data, err := os.ReadFile(filepath.Join(root, m.File))
	if err != nil {
		return "", err
	}
	if count := strings.Count(string(data), m.Old); count != 1 {
		return "", fmt.Errorf("its text occurs %d times in %s, and must once", count, m.File)
	}
	source := strings.Replace(string(data), m.Old, m.New, 1)
	if m.Import != "" {
		source = strings.Replace(source, "\nimport (", fmt.Sprintf("\nimport (\n%q", m.Import), 1)
	}
	return source, nil
}

// overlay writes what `go build -overlay` needs into a directory, and returns the flag's value.
func (m mutant) overlay(root, dir string) (string, error) {
	source, err := m.source(root)
	if err != nil {
		return "", err
	}
	mutated, overlay := filepath.Join(dir, "mutated.go"), filepath.Join(dir, "overlay.json")
	data, err := json.Marshal(map[string]map[string]string{"Replace": {filepath.Join(root, m.File): mutated}})
	return overlay, errors.Join(err, os.WriteFile(mutated, []byte(source), 0o600), os.WriteFile(overlay, data, 0o600))
}
