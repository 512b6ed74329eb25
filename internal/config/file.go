package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/muster/muster/internal/base/text"
)

const maxFileBytes = 1 << 20

// file is a settings file or a job file.
type file struct {
	name, content string
	// known holds the settings that the file may have.
	known []setting
	// values holds the text of each setting under its canonical name, and keys how the file spells that name.
	values map[string]any
	keys   map[string]string
	// section is what the file has under jobsKey, or nil.
	section any
	// jobs holds, by name, the jobs of a job file that has several. In each of those, whole is that file.
	jobs  map[string]*file
	whole *file
}

// readFile reads a file that may hold only the settings that are allowed.
func readFile(name string, isJobFile bool, allowed func(setting) bool) (*file, error) {
	raw, err := text.ReadFile(name, maxFileBytes)
	if err != nil {
		return nil, err
	}
	known := slices.DeleteFunc(slices.Clone(knownSettings()), func(s setting) bool { return !allowed(s) })
	f, err := parseFile(name, raw, known)
	if err != nil {
		return nil, err
	}
	if f.section != nil && !isJobFile {
		return nil, fmt.Errorf("line %d: only a job file can have %s; give it as: muster submit FILE", f.lineOf(jobsKey), jobsKey)
	}
	if f.section != nil {
		if err := f.takeJobs(f.section); err != nil {
			return nil, err
		}
	}
	f.resolvePaths()
	for _, part := range f.jobs {
		part.resolvePaths()
	}
	return f, nil
}

// resolvePaths makes a path in a file mean the same wherever the command is run.
func (f *file) resolvePaths() {
	for _, s := range f.known {
		value, _ := f.values[s.name].(string)
		if s.kind == path && value != "" && value != "-" && !filepath.IsAbs(value) && !startsAtHome(value) {
			f.values[s.name] = filepath.Join(filepath.Dir(f.name), value)
		}
	}
}

// parseFile decodes a file in the format that its name's extension says, by default YAML.
func parseFile(name string, raw []byte, known []setting) (*file, error) {
	content, err := text.Decode(raw)
	if err != nil {
		return nil, err
	}
	tree := map[string]any{}
	extension := strings.ToLower(filepath.Ext(name))
	switch {
	case strings.TrimSpace(content) == "":
	case extension == ".toml":
		tree, err = decodeTOML(content)
	case extension == ".json":
		tree, err = decodeJSON(content)
	default:
		tree, err = decodeYAML(content)
		if err != nil && extension != ".yaml" && extension != ".yml" {
			err = fmt.Errorf("it is read as YAML unless its name ends in .toml or .json: %w", err)
		}
	}
	f := &file{name: name, content: content, known: known, values: map[string]any{}, keys: map[string]string{}}
	if section := tree[jobsKey]; section != nil {
		f.section = section
		delete(tree, jobsKey)
	}
	if err == nil {
		err = f.flatten(tree, "")
	}
	if err != nil {
		return nil, fmt.Errorf("%w%s", err, pasteHint(content, strings.Contains(err.Error(), "yaml: ")))
	}
	return f, nil
}

// lineOf looks a key up in the text, since only one of the three parsers tells where it was. It gives 1 if the
// key is written with escapes.
func (f *file) lineOf(key string) int {
	quoted := regexp.QuoteMeta(key)
	// The best match is at the start of a line, the next is indented, and the last is within a line.
	for _, opening := range []string{`^`, `^[ \t]*`, `^[^#\n]*?[{,.\[][ \t]*`} {
		pattern := regexp.MustCompile(`(?m)` + opening + `["']?` + quoted + `["']?[ \t]*[:=.\]]`)
		if at := pattern.FindStringIndex(f.content); at != nil {
			return 1 + strings.Count(f.content[:at[1]], "\n")
		}
	}
	return 1
}

// source says where a setting is in the file, for an Origin or an error.
func (f *file) source(setting string) string {
	if f.whole != nil && f.keys[setting] == "" {
		return f.whole.source(setting)
	}
	return fmt.Sprintf("file %s, line %d", f.name, f.lineOf(f.keys[setting]))
}

// pasteHint looks for what pasting from a web page tends to bring along, and parsers describe badly. It returns text to
// add to an error, or "".
func pasteHint(content string, yaml bool) string {
	for i, line := range strings.Split(content, "\n") {
		switch {
		case strings.HasPrefix(line, "```"):
			return fmt.Sprintf(" (line %d is a Markdown fence; remove it)", i+1)
		case strings.Contains(line, "\u00a0"):
			return fmt.Sprintf(" (line %d has a non-breaking space; use a plain one)", i+1)
		case strings.HasPrefix(line, "\t") && yaml:
			return fmt.Sprintf(" (line %d is indented with a tab; YAML needs spaces)", i+1)
		}
	}
	return ""
}

// flatten takes the settings out of a decoded tree. It reads a section as a prefix, so that root under zk is zk-root.
func (f *file) flatten(tree map[string]any, prefix string) error {
	for _, key := range slices.Sorted(maps.Keys(tree)) {
		name := canonical(prefix + key)
		at := f.indexOf(name)
		hasParts := slices.ContainsFunc(f.known, func(s setting) bool { return strings.HasPrefix(s.name, name+"-") })
		takesPairs := at >= 0 && f.known[at].kind == pairs
		if section, ok := tree[key].(map[string]any); ok && hasParts && !takesPairs {
			if err := f.flatten(section, prefix+key+"."); err != nil {
				return err
			}
		} else if err := f.take(at, prefix, key, tree[key]); err != nil {
			return fmt.Errorf("line %d: %w", f.lineOf(key), err)
		}
	}
	return nil
}

// indexOf finds a canonical name in known, or returns -1. It ignores hyphens, so that maxRestarts matches too.
func (f *file) indexOf(name string) int {
	letters := strings.ReplaceAll(name, "-", "")
	return slices.IndexFunc(f.known, func(s setting) bool { return strings.ReplaceAll(s.name, "-", "") == letters })
}

// take checks and stores the value of one key. at is the index of its setting in known, or -1.
func (f *file) take(at int, prefix, key string, value any) error {
	if at < 0 && slices.ContainsFunc(knownSettings(), func(s setting) bool { return s.name == canonical(prefix+key) }) {
		return fmt.Errorf("a submitted job has no setting %s; muster submit --help lists those it has, such as workers", prefix+key)
	}
	if at < 0 {
		var names []string
		for _, s := range f.known {
			names = append(names, s.name)
		}
		hint := cmp.Or(text.Suggestion(canonical(prefix+key), names), "; the keys are the names of the flags that --help lists")
		return fmt.Errorf("unknown setting %q%s", prefix+key, hint)
	}
	s := f.known[at]
	_, isSection := value.(map[string]any)
	_, repeated := f.values[s.name]
	switch {
	case repeated:
		return fmt.Errorf("%s is given twice, once as %q; keep one", s.name, prefix+key)
	case s.name == "config":
		return errors.New("a settings file cannot name another; remove config")
	case isSection && s.name == "roles":
		return errors.New(`roles have an order, so give them as a list, such as ["ps=2", "trainer=8"]`)
	case isSection && s.kind != pairs:
		return fmt.Errorf("%s takes a value, not further names; if the value holds a colon or braces, put it in quotes", s.name)
	}
	content, err := s.textOf(value)
	if err != nil {
		return fmt.Errorf("%s %w", s.name, err)
	}
	if content != "" {
		f.values[s.name] = content
		f.keys[s.name] = key
	}
	return nil
}

// textOf turns a decoded value into the text that a flag would give, so that one parser serves both.
func (s setting) textOf(value any) (string, error) {
	var items []string
	switch value := value.(type) {
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			content, err := s.pairValue(value[key])
			if err != nil {
				return "", err
			}
			items = append(items, key+"="+content+listSeparator)
		}
	case []any:
		if s.kind != list && s.kind != pairs && s.kind != script {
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

// scalar is textOf for a value that is no list and no map.
func (s setting) scalar(value any) (string, error) {
	switch value := value.(type) {
	case string:
		if strings.Contains(value, listSeparator) {
			return "", errors.New("holds a NUL character; remove it")
		}
		if s.kind == script || s.keepsBlanks {
			return value, nil
		}
		return strings.TrimSpace(value), nil
	case float64:
		// As text, 1.10 would silently become 1.1.
		isExact := value == math.Trunc(value) && math.Abs(value) <= 1e15
		if s.kind != number && s.kind != duration && !isExact {
			return "", errors.New("has a number where text is meant; put it in quotes")
		}
		return strconv.FormatFloat(value, 'f', -1, 64), nil
	case nil, bool, int64:
		return fmt.Sprint(cmp.Or[any](value, "")), nil
	}
	return "", errors.New("has a value that is neither text nor a number; put it in quotes")
}
