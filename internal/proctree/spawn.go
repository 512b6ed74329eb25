package proctree

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"
)

// foundFor is how long a search of PATH is good for. Quick tasks would spend much of their time on it.
const foundFor = 100 * time.Millisecond

type program struct {
	name, path string
	at         time.Time
}

// spawn starts a command in a session of its own, and closes the descriptors.
func (g *guardian) spawn(r request, label uint64, fds []int) (pid int, err error) {
	files := make([]uintptr, len(fds))
	for i, fd := range fds {
		files[i] = uintptr(fd)
	}
	defer func() {
		for _, fd := range fds {
			_ = syscall.Close(fd)
		}
	}()
	if len(fds) != stdioFiles {
		return 0, errors.New("out of file descriptors; raise ulimit -n")
	}
	if r.Argv[0] != g.found.name || time.Since(g.found.at) > foundFor {
		path, err := Find(r.Argv[0])
		if err != nil {
			return 0, err
		}
		g.found = program{r.Argv[0], path, time.Now()}
	}
	defer mark(label)()
	if pid, err = syscall.ForkExec(g.found.path, r.Argv, &syscall.ProcAttr{Env: r.Env, Files: files, Sys: commandAttributes()}); err != nil {
		return 0, fmt.Errorf("cannot start %s: %w%s", r.Argv[0], err, scriptHint(g.found.path, err))
	}
	return pid, nil
}

// Find returns the program that a name stands for.
func Find(name string) (string, error) {
	path, err := exec.LookPath(name)
	if err != nil {
		return "", explainLookup(name, err)
	}
	return path, nil
}

func explainLookup(name string, err error) error {
	hint := ""
	if _, statErr := os.Stat(name); errors.Is(err, os.ErrPermission) {
		hint = "; make it executable with chmod +x"
	} else if statErr == nil && errors.Is(err, exec.ErrNotFound) {
		hint = "; for the file in this folder, write ./" + name
	} else if strings.ContainsAny(name, " ;|") {
		hint = "; no shell is involved, so for a command line write: sh -c '…'"
	}
	if lookup, ok := errors.AsType[*exec.Error](err); ok {
		err = lookup.Err
	}
	if path, ok := errors.AsType[*os.PathError](err); ok {
		err = path.Err
	}
	return fmt.Errorf("cannot start %s: %w%s", name, err, hint)
}

// scriptHint explains the kernel's misleading errors for a script that an editor has spoiled.
func scriptHint(path string, cause error) string {
	file, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer file.Close()
	start, _ := io.ReadAll(io.LimitReader(file, 256)) // what could be read is enough for a hint
	line, _, _ := bytes.Cut(start, []byte("\n"))
	switch {
	case bytes.HasPrefix(line, []byte("\uFEFF")):
		return "; the script starts with a byte order mark: save it without one"
	case bytes.HasPrefix(line, []byte("#!")) && bytes.HasSuffix(line, []byte("\r")):
		return "; the script has Windows line endings: save it with LF"
	case bytes.HasPrefix(line, []byte("#!")):
		return fmt.Sprintf("; check its interpreter, %q", line[2:])
	case errors.Is(cause, syscall.ENOEXEC):
		return "; a script needs a first line such as #!/bin/sh"
	}
	return ""
}
