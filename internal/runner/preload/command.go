package preload

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/muster/muster/internal/runner/proctree"
)

// maxFirstLineBytes is how much of a script the kernel reads to find its interpreter.
const maxFirstLineBytes = 256

var pythonName = regexp.MustCompile(`^python[\d.]*[dt]?$`)

var errNoProgram = errors.New("python is given no script, -m or -c")

// IsPython reports whether a program has the name of a Python interpreter.
func IsPython(program string) bool { return pythonName.MatchString(filepath.Base(program)) }

// interpreterOf returns the Python that runs a program, with its options.
func interpreterOf(program proctree.Program) ([]string, error) {
	if IsPython(program.Argv[0]) {
		return withoutProgram(program.Argv)
	}
	path, err := program.Find()
	if err != nil {
		return nil, err
	}
	return interpreterOfScript(program.Argv[0], firstLine(path))
}

// firstLine returns "" for a file that cannot be read.
func firstLine(path string) string {
	file, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer file.Close()
	start, _ := io.ReadAll(io.LimitReader(file, maxFirstLineBytes)) // a part is no Python's name
	line, _, _ := bytes.Cut(start, []byte("\n"))
	return string(line)
}

// interpreterOfScript reads a line such as "#!/usr/bin/env python3".
func interpreterOfScript(name, line string) ([]string, error) {
	line, isScript := strings.CutPrefix(line, "#!")
	words := strings.Fields(line)
	if len(words) > 1 && filepath.Base(words[0]) == "env" {
		words = words[1:]
		if words[0] == "-S" {
			words = words[1:]
		}
	}
	if !isScript || len(words) == 0 || !IsPython(words[0]) {
		return nil, fmt.Errorf("%s is neither Python nor a script whose first line names Python; make python the command", name)
	}
	return withoutProgram(append(words, "script"))
}

// withoutProgram cuts a command line of Python off before its script, -m or -c.
func withoutProgram(argv []string) ([]string, error) {
	for i := 1; i < len(argv); i++ {
		word := argv[i]
		switch {
		case word == "-":
			return nil, errNoProgram
		case word == "--" || !strings.HasPrefix(word, "-"):
			return slices.Clone(argv[:i]), nil
		case word == "--check-hash-based-pycs":
			i++
			continue
		case strings.HasPrefix(word, "--"):
			continue
		}
		// Options may share a word, in which the first that takes a value is the last.
		at := strings.IndexAny(word+"\x00", "cmWX\x00")
		if barred := strings.IndexAny(word[:at], "EIS"); barred >= 0 {
			return nil, fmt.Errorf("python -%c leaves no way to hold the interpreter before its program; leave it out", word[barred])
		}
		switch rest := word[at:]; {
		case rest == "W" || rest == "X":
			i++
		case !strings.HasPrefix(rest, "c") && !strings.HasPrefix(rest, "m"):
		case at == 1:
			return slices.Clone(argv[:i]), nil
		default:
			return append(slices.Clone(argv[:i]), word[:at]), nil
		}
	}
	return nil, errNoProgram
}
