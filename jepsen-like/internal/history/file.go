package history

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
)

// Save writes operations to a file, one JSON object a line.
func Save(path string, ops []Op) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	buffer := bufio.NewWriter(file)
	encoder := json.NewEncoder(buffer)
	for _, op := range ops {
		if err := encoder.Encode(op); err != nil {
			return errors.Join(err, file.Close())
		}
	}
	return errors.Join(buffer.Flush(), file.Close())
}

// Load reads what Save wrote. It refuses what a checker would misread.
func Load(path string) ([]Op, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	decoder := json.NewDecoder(file)
	decoder.DisallowUnknownFields()
	var ops []Op
	for {
		var op Op
		err := decoder.Decode(&op)
		if errors.Is(err, io.EOF) {
			return ops, nil
		}
		if err == nil {
			err = op.validate()
		}
		if err != nil {
			return nil, fmt.Errorf("%s, operation %d: %w", path, len(ops)+1, err)
		}
		ops = append(ops, op)
	}
}

func (op Op) validate() error {
	if !slices.Contains([]Outcome{OK, Fail, Unknown}, op.Outcome) {
		return fmt.Errorf("the outcome %q is not ok, fail or unknown", op.Outcome)
	}
	if op.Completed < op.Invoked {
		return errors.New("it completes before it is invoked")
	}
	for _, step := range op.Steps {
		if !slices.Contains([]Action{Read, Write, Add, Swap, Delete, Append, ReadList, Scan}, step.Do) {
			return fmt.Errorf("there is no action %q", step.Do)
		}
	}
	return nil
}
