package config

import (
	"slices"
	"strings"
	"sync"
)

// kind is a setting's type as the help shows it. It also says which shapes a file may give the value in. The zero
// kind is text.
type kind string

const (
	boolean   kind = "bool"
	number    kind = "int"
	duration  kind = "duration"
	list      kind = "list"
	pairs     kind = "key=value"
	path      kind = "path"
	bytesSize kind = "size"
	script    kind = "command"
)

// listSeparator ends each item of a repeated flag or of a file's list. It is no comma, because an item may hold commas.
const listSeparator = "\x00"

// setting is one row of the table from which the flags, the variables and the keys of a file all come. To add a
// setting, add a field to Settings and a row to one of the table_*.go files, and name it in the verbs that take it.
type setting struct {
	// name is that of the flag, and short its letter, if it has one.
	name, short string
	kind        kind
	help        string
	// defaultText is the default, written as a user would.
	defaultText string
	// defaultOnlyShown leaves the field zero unless a value is given. The code that gets no value knows the default, or
	// a stored job has its own value.
	defaultOnlyShown bool
	// secret hides the value in Origins.
	secret bool
	// alternative names another setting that gives the same value, such as a secret's file.
	alternative string
	// commasInValues means that the value of a pair may hold commas, in a flag or a file's list.
	commasInValues bool
	// listsInValues means that a file may give the value of a pair as a list, which stands for a line of CSV.
	listsInValues bool
	// keepsBlanks means that blanks around the value are part of it.
	keepsBlanks bool
	// apply parses a value and stores it.
	apply func(value string) error
	// applyEach, if set, also gets each value of a flag that is repeated, so that none replaces another.
	applyEach func(value string)
}

// settings returns the whole table, with each row storing into s. Rows are applied in this order.
func settings(s *Settings) []setting {
	return slices.Concat(
		storeSettings(s),
		specSettings(s),
		taskSettings(s), batchSettings(s),
		processSettings(s),
		logSettings(s),
		clusterSettings(s),
		selectionSettings(s),
		verbSettings(s),
	)
}

// knownSettings returns the table for those who only look at it, and must not change it. It is built once, because every verb
// looks at it whenever the binary starts.
var knownSettings = sync.OnceValue(func() []setting { return settings(&Settings{}) })

// into makes a setting's apply of a field and a parser.
func into[T any](field *T, parse func(string) (T, error)) func(string) error {
	return func(value string) (err error) {
		*field, err = parse(value)
		return err
	}
}

// shown returns a value as Origins has it.
func (s setting) shown(value string) string {
	if s.secret && value != "" {
		return "(hidden)"
	}
	return strings.ReplaceAll(strings.TrimSuffix(value, listSeparator), listSeparator, ",")
}
