package main

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/spf13/pflag"

	"github.com/decree/decree/internal/input/textfile"
)

const maxConfigMiB = 1

// applyConfigFile sets the flags that the command line left alone, so that a
// setting has one name, one parser and one default.
func applyConfigFile(flags *pflag.FlagSet, path string) error {
	if path == "" {
		return nil
	}
	file, err := os.Open(path)
	if err != nil {
		return fmt.Errorf("--config: %w", err)
	}
	defer file.Close()
	text, err := textfile.Read(file, maxConfigMiB)
	if err == nil {
		err = applyConfig(flags, text)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

func applyConfig(flags *pflag.FlagSet, text string) error {
	var settings map[string]any // each value is a flag's, and that flag parses it
	if err := toml.Unmarshal([]byte(text), &settings); err != nil {
		if syntax, ok := errors.AsType[*toml.DecodeError](err); ok {
			line, _ := syntax.Position()
			return fmt.Errorf("line %d: %w", line, err)
		}
		return err
	}
	keys := map[string]string{} // by flag
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		name := strings.ReplaceAll(strings.ToLower(key), "_", "-")
		flag := flags.Lookup(name)
		if flag == nil || name == "config" || name == "help" || name == "version" {
			return fmt.Errorf("unknown key %q; the keys are the flags in decree-node --help", key)
		}
		if other, twice := keys[name]; twice {
			return fmt.Errorf("%q and %q are the same key", other, key)
		}
		if keys[name] = key; flag.Changed {
			continue
		}
		if err := setFlag(flags, flag, settings[key]); err != nil {
			return fmt.Errorf("%s: %w", key, err)
		}
	}
	return nil
}

func setFlag(flags *pflag.FlagSet, flag *pflag.Flag, value any) error {
	switch value := value.(type) {
	case string, int64, bool:
		return flags.Set(flag.Name, fmt.Sprint(value))
	case []any:
		if _, isList := flag.Value.(pflag.SliceValue); isList {
			var errs []error
			for _, each := range value {
				errs = append(errs, setFlag(flags, flag, each))
			}
			return errors.Join(errs...)
		}
	}
	return errors.New("expected text in quotes, a whole number, true or false")
}
