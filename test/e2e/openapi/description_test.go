package openapi

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/decree/decree/test/rig/clustertest"
)

const root = "../../.."

type operation struct {
	Role       string `json:"x-role"`
	Parameters []struct{ Name string }
	Responses  map[string]struct {
		Ref string `json:"$ref"`
	}
}

// description is the OpenAPI file.
type description struct {
	Paths    map[string]map[string]operation
	compiler *jsonschema.Compiler
}

func readDescription(t *testing.T) (d description) {
	t.Helper()
	text, err := os.ReadFile(root + "/api/openapi.json")
	clustertest.Must(t, err)
	// The file lets answers gain fields, but today's must have none that it lacks.
	whole, err := jsonschema.UnmarshalJSON(bytes.NewReader(bytes.ReplaceAll(text, []byte(`"properties": {`), []byte(`"additionalProperties": false, "properties": {`))))
	d.compiler = jsonschema.NewCompiler()
	clustertest.Must(t, errors.Join(err, json.Unmarshal(text, &d), d.compiler.AddResource("urn:api", whole)))
	return d
}

func pointer(method, path string) string {
	return "#/paths/" + strings.ReplaceAll(path, "/", "~1") + "/" + method
}

// fits checks a body against the request body or the response at a pointer.
func (d description) fits(at, body string) error {
	schema, err := d.compiler.Compile("urn:api" + at + "/content/application~1json/schema")
	if err != nil {
		return err
	}
	value, err := jsonschema.UnmarshalJSON(strings.NewReader(body))
	if err != nil {
		return err
	}
	return schema.Validate(value)
}
