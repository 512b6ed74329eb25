package sheet

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
)

// readJSONLines reads one object a line. The keys of the first are the columns, and all others must have the same.
func readJSONLines(decoded io.Reader) (Rows, error) {
	lines := newLineReader(decoded)
	columns, first, err := nextObject(lines)
	if err != nil {
		return Rows{}, err
	}
	if err := CheckNames(columns); err != nil {
		return Rows{}, fmt.Errorf("line %d: %w", lines.number, err)
	}
	next := func() ([]string, error) {
		keys, values, err := nextObject(lines)
		if err != nil || slices.Equal(keys, columns) {
			return values, err
		}
		order, err := Match(columns, keys)
		if err != nil {
			return nil, fmt.Errorf("line %d: %w; give every line the keys of the first, with null for no value", lines.number, err)
		}
		return Reorder(values, order), nil
	}
	return Rows{Columns: columns, Next: startingWith(first, next)}, nil
}

// nextObject returns the keys and values of the next line that is not empty.
func nextObject(lines *itemReader) (keys, values []string, err error) {
	line := ""
	for line == "" {
		if line, err = lines.next(); err != nil {
			return nil, nil, err
		}
		line = strings.TrimSpace(line)
	}
	if keys, values, err = parseObject(line); err != nil {
		return nil, nil, fmt.Errorf("line %d is not one JSON object (%w); write one a line, as jq -c does", lines.number, err)
	}
	if err := checkText(strings.Join(values, " "), lines.number); err != nil {
		return nil, nil, err
	}
	return keys, values, checkSize(values, lines.number)
}

// parseObject walks the tokens, because a map would lose the order of the keys and hide one that is repeated.
func parseObject(line string) (keys, values []string, err error) {
	decoder := json.NewDecoder(strings.NewReader(line))
	if opening, _ := decoder.Token(); opening != json.Delim('{') {
		return nil, nil, errors.New("it does not start with {")
	}
	for decoder.More() {
		var raw json.RawMessage
		key, err := decoder.Token()
		if err == nil {
			err = decoder.Decode(&raw)
		}
		if err != nil {
			return nil, nil, errors.New(err.Error()) // an io.EOF here is not the end of the rows
		}
		keys = append(keys, strings.TrimSpace(fmt.Sprint(key)))
		values = append(values, cellOf(raw))
	}
	if closing, _ := decoder.Token(); closing != json.Delim('}') || decoder.InputOffset() != int64(len(line)) {
		return nil, nil, errors.New("it does not end with its }")
	}
	return keys, values, nil
}

// cellOf returns the text of a string, nothing for null, and any other valid value as JSON. A number stays as it is written.
func cellOf(raw json.RawMessage) (cell string) {
	if raw[0] == '"' || raw[0] == 'n' {
		_ = json.Unmarshal(raw, &cell)
		return cell
	}
	var compact bytes.Buffer
	_ = json.Compact(&compact, raw)
	return compact.String()
}

// Match returns the index in others of each of the columns. Both must have the same names, in any order and case.
func Match(columns, others []string) (order []int, err error) {
	if err := CheckNames(others); err != nil {
		return nil, err
	}
	indexOf := map[string]int{}
	for i, name := range others {
		indexOf[Key(name)] = i
	}
	for _, name := range columns {
		index, found := indexOf[Key(name)]
		if !found {
			return nil, fmt.Errorf("it lacks the column %q", name)
		}
		order = append(order, index)
	}
	for i, name := range others {
		if len(others) > len(columns) && !slices.Contains(order, i) {
			return nil, fmt.Errorf("it has the further column %q", name)
		}
	}
	return order, nil
}

// Reorder returns cells in an order that Match has given.
func Reorder(cells []string, order []int) []string {
	ordered := make([]string, len(order))
	for i, index := range order {
		ordered[i] = cells[index]
	}
	return ordered
}
