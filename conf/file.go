package conf

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/viper"
	"go.yaml.in/yaml/v3"

	"github.com/muster/muster/internal/text"
)

const maxFileBytes = 1 << 20

// readFile returns the text of each setting in a file, under its canonical name.
func readFile(name string) (map[string]any, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	raw, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	if err != nil {
		return nil, err
	}
	if len(raw) > maxFileBytes {
		return nil, fmt.Errorf("it is larger than the limit of %d bytes", maxFileBytes)
	}
	values, err := parseFile(strings.ToLower(filepath.Ext(name)), raw)
	// A path in a file means the same wherever the command is run.
	for _, s := range settings() {
		if value, _ := values[s.name].(string); s.kind == path && value != "" && value != "-" && !filepath.IsAbs(value) {
			values[s.name] = filepath.Join(filepath.Dir(name), value)
		}
	}
	return values, err
}

func parseFile(extension string, raw []byte) (map[string]any, error) {
	content, err := text.Decode(raw)
	if err != nil {
		return nil, err
	}
	tree := map[string]any{}
	switch {
	case strings.TrimSpace(content) == "":
	case extension == ".toml":
		tree, err = decodeTOML(content)
	case extension == ".json":
		tree, err = decodeJSON(content)
	default:
		if tree, err = decodeYAML(content); err != nil && extension != ".yaml" && extension != ".yml" {
			err = fmt.Errorf("it is read as YAML unless its name ends in .toml or .json: %w", err)
		}
	}
	values := map[string]any{}
	if err == nil {
		err = flatten(tree, "", values)
	}
	if err != nil {
		return nil, fmt.Errorf("%w%s", err, pasteHint(content))
	}
	return values, nil
}

// pasteHint names what pasting tends to bring along, and parsers describe badly.
func pasteHint(content string) string {
	for i, line := range strings.Split(content, "\n") {
		switch {
		case strings.HasPrefix(line, "```"):
			return fmt.Sprintf(" (line %d is a Markdown fence; remove it)", i+1)
		case strings.Contains(line, "\u00a0"):
			return fmt.Sprintf(" (line %d has a non-breaking space; use a plain one)", i+1)
		case strings.HasPrefix(line, "\t") && !strings.ContainsAny(content, "{="):
			return fmt.Sprintf(" (line %d is indented with a tab; YAML needs spaces)", i+1)
		}
	}
	return ""
}

func decodeTOML(content string) (map[string]any, error) {
	decoder, err := viper.NewCodecRegistry().Decoder("toml")
	if err != nil {
		return nil, err
	}
	tree := map[string]any{}
	err = decoder.Decode([]byte(content), tree)
	if located, ok := errors.AsType[interface {
		error
		Position() (line, column int)
	}](err); ok {
		line, _ := located.Position()
		err = fmt.Errorf("line %d: %w", line, err)
	}
	return tree, err
}

// decodeJSON walks the tokens itself, because encoding/json lets a repeated key win silently.
func decodeJSON(content string) (map[string]any, error) {
	if err := json.Unmarshal([]byte(content), new(map[string]any)); err != nil {
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			return nil, fmt.Errorf("line %d: %w", 1+strings.Count(content[:max(syntax.Offset-1, 0)], "\n"), err)
		}
		return nil, errors.New(`it must be one JSON object, like {"workers": 4}`)
	}
	return jsonObject([]byte(content))
}

// jsonObject takes valid JSON.
func jsonObject(object []byte) (map[string]any, error) {
	tree, decoder := map[string]any{}, json.NewDecoder(bytes.NewReader(object))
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

// decodeYAML keeps every scalar as it was written. YAML's own typing would turn the job 007 into 7.
func decodeYAML(content string) (map[string]any, error) {
	var tree map[string]asWritten
	decoder := yaml.NewDecoder(strings.NewReader(content))
	if err := decoder.Decode(&tree); err != nil && !errors.Is(err, io.EOF) {
		if strings.Contains(err.Error(), "cannot unmarshal") {
			return nil, errors.New(`it must be lines of the form "name: value"`)
		}
		return nil, err
	}
	var more any
	if err := decoder.Decode(&more); more != nil || err != nil && !errors.Is(err, io.EOF) {
		return nil, errors.New("it holds more than one YAML document; keep one")
	}
	return unwrap(tree), nil
}

type asWritten struct{ value any }

func (a *asWritten) UnmarshalYAML(node *yaml.Node) error {
	var tree map[string]asWritten
	var items []asWritten
	switch node.Kind {
	case yaml.MappingNode:
		if slices.ContainsFunc(node.Content, isNestedAlias) {
			return fmt.Errorf("line %d: an alias of a list or a map cannot be used here; write it out", node.Line)
		}
		err := node.Decode(&tree)
		a.value = unwrap(tree)
		return err
	case yaml.SequenceNode:
		if slices.ContainsFunc(node.Content, func(item *yaml.Node) bool { return item.Kind != yaml.ScalarNode }) {
			return fmt.Errorf("line %d: a list may hold only plain values", node.Line)
		}
		err := node.Decode(&items)
		values := make([]any, len(items))
		for i, item := range items {
			values[i] = item.value
		}
		a.value = values
		return err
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

// flatten reads a section as a prefix, so that root under zk is zk-root.
func flatten(tree map[string]any, prefix string, values map[string]any) error {
	all := settings()
	for _, key := range slices.Sorted(maps.Keys(tree)) {
		name := canonical(prefix + key)
		// Without the hyphens, maxRestarts matches too.
		at := slices.IndexFunc(all, func(s setting) bool { return strings.ReplaceAll(s.name, "-", "") == strings.ReplaceAll(name, "-", "") })
		if _, ok := tree[key].(map[string]any); ok && name == "roles" {
			return errors.New(`roles have an order, so give them as a list, such as ["ps=2", "trainer=8"]`)
		}
		if section, ok := tree[key].(map[string]any); ok && (at < 0 || all[at].kind != pairs) {
			if err := flatten(section, prefix+key+".", values); err != nil {
				return err
			}
			continue
		}
		if at < 0 {
			var names []string
			for _, s := range all {
				names = append(names, s.name)
			}
			return fmt.Errorf("unknown setting %q; did you mean %s?", prefix+key, text.Nearest(name, names))
		}
		s := all[at]
		if _, repeated := values[s.name]; repeated {
			return fmt.Errorf("%s is given twice, once as %q; keep one", s.name, prefix+key)
		}
		if s.name == "config" {
			return errors.New("a settings file cannot name another; remove config")
		}
		value, err := s.textOf(tree[key])
		if err != nil {
			return fmt.Errorf("%s %w", s.name, err)
		}
		if value != "" {
			values[s.name] = value
		}
	}
	return nil
}

func (s setting) textOf(value any) (string, error) {
	var items []string
	switch value := value.(type) {
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			content, err := s.scalar(value[key])
			if err != nil {
				return "", err
			}
			items = append(items, key+"="+content+listSeparator)
		}
	case []any:
		if s.kind != list && s.kind != pairs {
			return "", errors.New("takes one value, not a list")
		}
		for _, item := range value {
			content, err := s.scalar(item)
			if err != nil {
				return "", err
			}
			items = append(items, content+listSeparator)
		}
	default:
		return s.scalar(value)
	}
	return strings.Join(items, ""), nil
}

func (s setting) scalar(value any) (string, error) {
	switch value := value.(type) {
	case string:
		return strings.TrimSpace(value), nil
	case float64:
		// As text, 1.10 would silently become 1.1.
		if s.kind != number && s.kind != duration && (value != math.Trunc(value) || math.Abs(value) > 1e15) {
			return "", errors.New("has a number where text is meant; put it in quotes")
		}
		return strconv.FormatFloat(value, 'f', -1, 64), nil
	case nil, bool, int64:
		return fmt.Sprint(cmp.Or[any](value, "")), nil
	}
	return "", errors.New("has a value that is neither text nor a number; put it in quotes")
}
