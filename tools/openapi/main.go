// Command openapi writes the OpenAPI description of the HTTP API. It reads the .proto files from standard
// input, as buf builds them, since only that form has their comments. Run it through make generate.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/types/descriptorpb"
)

// object is a JSON object. Its keys come out sorted, so the file changes only with its sources.
type object = map[string]any

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "openapi:", err)
		os.Exit(1)
	}
}

func run() error {
	if len(os.Args) != 2 {
		return errors.New("usage: buf build --output - | openapi FILE")
	}
	image, err := io.ReadAll(os.Stdin)
	var set descriptorpb.FileDescriptorSet
	if err := errors.Join(err, proto.Unmarshal(image, &set)); err != nil {
		return fmt.Errorf("standard input: %w", err)
	}
	files, err := protodesc.NewFiles(&set)
	if err != nil {
		return fmt.Errorf("standard input: %w", err)
	}
	routes, err := allRoutes(files)
	if err != nil {
		return err
	}
	description, err := describe(routes)
	if err != nil {
		return err
	}
	text, err := json.MarshalIndent(description, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(os.Args[1], append(text, '\n'), 0o644)
}
