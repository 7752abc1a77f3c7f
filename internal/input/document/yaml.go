package document

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Aliases can make a few lines stand for a vast document, or an endless one.
const (
	maxExpandedBytes = 1 << 20
	maxYAMLDepth     = 100
)

func parseYAML(text string) (Value, error) {
	decoder := yaml.NewDecoder(strings.NewReader(text))
	var first *yaml.Node
	for {
		var node yaml.Node
		switch err := decoder.Decode(&node); {
		case errors.Is(err, io.EOF) && first == nil:
			return Value{}, errors.New("it is empty")
		case errors.Is(err, io.EOF):
			return new(converter).value(first, 0)
		case err != nil:
			why := strings.TrimPrefix(err.Error(), "yaml: ")
			if strings.ContainsAny(text, "\t\u00a0") {
				why += "; it has tabs or no-break spaces, and YAML is indented with plain spaces"
			}
			return Value{}, fmt.Errorf("it does not start with { as JSON would, and is not valid YAML: %s", why)
		case node.Content[0].ShortTag() == "!!null":
		case first != nil:
			return Value{}, fmt.Errorf("line %d: a second document starts here; give only one", node.Line)
		default:
			first = node.Content[0]
		}
	}
}

type converter struct{ bytes int }

func (c *converter) value(node *yaml.Node, depth int) (Value, error) {
	if c.bytes += 1 + len(node.Value); c.bytes > maxExpandedBytes || depth > maxYAMLDepth {
		return Value{}, fmt.Errorf("line %d: with its aliases written out, it passes the limit of %d MiB or %d levels",
			node.Line, maxExpandedBytes>>20, maxYAMLDepth)
	}
	switch node.Kind {
	case yaml.AliasNode:
		return c.value(node.Alias, depth+1)
	case yaml.MappingNode:
		return c.object(node, depth)
	case yaml.SequenceNode:
		list := Value{Kind: List, Line: node.Line}
		for _, child := range node.Content {
			item, err := c.value(child, depth+1)
			if err != nil {
				return Value{}, err
			}
			list.Items = append(list.Items, item)
		}
		return list, nil
	default:
		return scalar(node)
	}
}

func (c *converter) object(node *yaml.Node, depth int) (Value, error) {
	object := Value{Kind: Object, Line: node.Line}
	var merged []Value
	for pair := range slices.Chunk(node.Content, 2) {
		key := pair[0]
		c.bytes += len(key.Value)
		item, err := c.value(pair[1], depth+1)
		switch {
		case err != nil:
			return Value{}, err
		case key.Kind != yaml.ScalarNode:
			return Value{}, fmt.Errorf("line %d: a key must be plain text", key.Line)
		case key.ShortTag() != "!!merge":
			item.Key, item.Line = key.Value, key.Line
			object.Items = append(object.Items, item)
		case item.Kind != Object:
			return Value{}, fmt.Errorf("line %d: << takes one mapping", key.Line)
		default:
			merged = append(merged, item.Items...)
		}
	}
	taken := map[string]bool{}
	for _, item := range object.Items {
		taken[item.Key] = true
	}
	for _, item := range merged {
		if !taken[item.Key] {
			object.Items, taken[item.Key] = append(object.Items, item), true
		}
	}
	return object, nil
}

func scalar(node *yaml.Node) (Value, error) {
	v := Value{Line: node.Line, Text: node.Value}
	switch tag := node.ShortTag(); tag {
	case "!!null":
		v.Text = "null"
	case "!!bool", "!!int", "!!float":
		// YAML would read 007 as 7, and 0123 as 83.
		if v.Text = strings.ToLower(node.Value); !json.Valid([]byte(v.Text)) || strings.ContainsAny(v.Text, `"[{`) {
			return Value{}, fmt.Errorf("line %d: %.40s is ambiguous; write a plain decimal number, or put text in quotes", node.Line, node.Value)
		}
	case "!!str", "!!timestamp":
		v.Kind = String
	default:
		return Value{}, fmt.Errorf("line %d: the tag %.40s has no meaning here; put text that starts with ! in quotes", node.Line, tag)
	}
	return v, nil
}
