package config

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/viper"
	"go.yaml.in/yaml/v3"
)

// positionedError is an error of the TOML parser that knows its place.
type positionedError interface {
	error
	Position() (line, column int)
}

func decodeTOML(content string) (map[string]any, error) {
	decoder, err := viper.NewCodecRegistry().Decoder("toml")
	if err != nil {
		return nil, err
	}
	tree := map[string]any{}
	err = decoder.Decode([]byte(content), tree)
	if located, ok := errors.AsType[positionedError](err); ok {
		line, _ := located.Position()
		err = fmt.Errorf("line %d: %w", line, err)
	}
	return tree, err
}

// decodeJSON decodes one object. It walks the tokens itself, because encoding/json lets a repeated key win silently.
func decodeJSON(content string) (map[string]any, error) {
	if err := json.Unmarshal([]byte(content), new(map[string]any)); err != nil {
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			line := 1 + strings.Count(content[:max(syntax.Offset-1, 0)], "\n")
			return nil, fmt.Errorf("line %d: %w; JSON has no comments, and no comma after a last entry", line, err)
		}
		return nil, errors.New(`it must be one JSON object, like {"workers": 4}`)
	}
	return jsonObject([]byte(content))
}

// jsonObject decodes an object that is known to be valid JSON, and refuses a repeated key.
func jsonObject(object []byte) (map[string]any, error) {
	tree := map[string]any{}
	decoder := json.NewDecoder(bytes.NewReader(object))
	_, _ = decoder.Token() // the opening brace
	for decoder.More() {
		token, _ := decoder.Token()
		key, _ := token.(string)
		var raw json.RawMessage
		var value any
		err := decoder.Decode(&raw)
		if _, repeated := tree[key]; repeated {
			return nil, fmt.Errorf("%q is given twice; keep one", key)
		}
		if err == nil && raw[0] == '{' {
			value, err = jsonObject(raw)
		} else if err == nil {
			err = json.Unmarshal(raw, &value)
		}
		if err != nil {
			return nil, err
		}
		tree[key] = value
	}
	return tree, nil
}

// decodeYAML decodes one document, and keeps every scalar as it was written. YAML's own typing would turn the job 007
// into 7.
func decodeYAML(content string) (map[string]any, error) {
	var tree map[string]asWritten
	decoder := yaml.NewDecoder(strings.NewReader(content))
	if err := decoder.Decode(&tree); err != nil && !errors.Is(err, io.EOF) {
		if strings.Contains(err.Error(), "cannot unmarshal") {
			return nil, errors.New(`it must be lines of the form "name: value"`)
		}
		if strings.Contains(err.Error(), "mapping values are not allowed") {
			return nil, fmt.Errorf(`%w; put a value that holds ": " in quotes, and check the line's indentation`, err)
		}
		return nil, err
	}
	var more any
	if err := decoder.Decode(&more); more != nil || err != nil && !errors.Is(err, io.EOF) {
		return nil, errors.New("it holds more than one YAML document; keep one")
	}
	plain := unwrap(tree)
	// To YAML a bare ~ is null, but as the folder to start in it means the home folder.
	var nodes map[string]yaml.Node
	_ = yaml.Unmarshal([]byte(content), &nodes) // it has just been decoded
	for key, node := range nodes {
		if canonical(key) == "dir" && node.Value == "~" {
			plain[key] = node.Value
		}
	}
	return plain, nil
}

// asWritten is a YAML value whose scalars are all strings.
type asWritten struct{ value any }

func (a *asWritten) UnmarshalYAML(node *yaml.Node) error {
	var tree map[string]asWritten
	switch node.Kind {
	case yaml.MappingNode:
		if slices.ContainsFunc(node.Content, isNestedAlias) {
			return fmt.Errorf("line %d: an alias of a list or a map cannot be used here; write it out", node.Line)
		}
		err := node.Decode(&tree)
		a.value = unwrap(tree)
		return err
	case yaml.SequenceNode:
		if slices.ContainsFunc(node.Content, func(item *yaml.Node) bool { return item.Kind == yaml.MappingNode && item.Style == 0 }) {
			return fmt.Errorf(`line %d: an item of a list cannot be a "name: value"; for jobs or pairs leave the dashes out, and `+
				`write each name as a key; put other text in quotes`, node.Line)
		}
		if slices.ContainsFunc(node.Content, func(item *yaml.Node) bool { return item.Kind != yaml.ScalarNode }) {
			return fmt.Errorf("line %d: a list may hold only plain values; put {} and the like in quotes", node.Line)
		}
		values := make([]any, len(node.Content))
		for i, item := range node.Content {
			values[i] = item.Value
		}
		a.value = values
		return nil
	}
	a.value = node.Value
	return nil
}

// isNestedAlias finds what could make a file refer to itself, or grow without bound.
func isNestedAlias(node *yaml.Node) bool {
	return node.Kind == yaml.AliasNode && node.Alias.Kind != yaml.ScalarNode
}

func unwrap(tree map[string]asWritten) map[string]any {
	plain := make(map[string]any, len(tree))
	for key, entry := range tree {
		plain[key] = entry.value
	}
	return plain
}
