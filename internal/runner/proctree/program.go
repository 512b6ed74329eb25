package proctree

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

// searchLifetime is how long a search of PATH is good for. Quick tasks would spend much of their time on it.
const searchLifetime = 100 * time.Millisecond

// Program is what to start. Only Argv is required.
type Program struct {
	// Argv[0] is looked up in the PATH of Env.
	Argv, Env []string
	// Dir is the working directory.
	Dir string
	// User is whom it runs as.
	User *syscall.Credential
	// Cgroup is the folder of the cgroup that it starts in. CPUCgroup is another, of a separate hierarchy if both are set.
	Cgroup, CPUCgroup string
	// Linger lets its descendants outlast it if it exits with 0, until Command.Stop is called. It works only on Linux.
	Linger bool
	// Background means that it only serves the other commands, and so is not taken for the owner of their orphans.
	Background bool
}

// pathSearch remembers the last result of Program.Find.
type pathSearch struct {
	key  searchKey
	path string
	at   time.Time
}

// searchKey is all that a search goes by.
type searchKey struct{ name, dir, searchPath string }

// find is Program.Find, unless the same search has just been made.
func (s *pathSearch) find(p Program) (string, error) {
	key := searchKey{p.Argv[0], p.Dir, p.searchPath()}
	if key != s.key || time.Since(s.at) > searchLifetime {
		path, err := p.Find()
		if err != nil {
			return "", err
		}
		*s = pathSearch{key: key, path: path, at: time.Now()}
	}
	return s.path, nil
}

// spawn starts a command in a session of its own and under a label. It closes the descriptors, which are the
// command's standard files.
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
	path, err := g.lastSearch.find(r.Program)
	if err != nil {
		return 0, err
	}
	attributes := commandAttributes()
	attributes.Credential = r.User
	defer mark(label)()
	fork := func() (int, error) {
		return syscall.ForkExec(path, r.Argv, &syscall.ProcAttr{Dir: r.Dir, Env: r.Env, Files: files, Sys: attributes})
	}
	pid, err = startInCgroup(r.CPUCgroup, attributes, func() (int, error) { return startInCgroup(r.Cgroup, attributes, fork) })
	if _, ofCgroup := errors.AsType[*os.PathError](err); ofCgroup {
		return 0, fmt.Errorf("cannot start %s in its cgroup: %w; the agent's --cgroups=false does without one", r.Argv[0], err)
	}
	if r.User != nil && errors.Is(err, syscall.EACCES) {
		return 0, fmt.Errorf("cannot start %s: the user that commands run as may not run it, or enter %s", r.Argv[0], r.Dir)
	}
	if err != nil {
		return 0, fmt.Errorf("cannot start %s: %w%s", r.Argv[0], err, scriptHint(path, err))
	}
	return pid, nil
}

// searchPath is the PATH of the program's environment.
func (p Program) searchPath() string {
	for _, entry := range p.Env {
		if value, found := strings.CutPrefix(entry, "PATH="); found {
			return value
		}
	}
	return ""
}

// Find returns the file that the program's name stands for. Like exec.LookPath it passes over relative folders in PATH.
func (p Program) Find() (path string, err error) {
	name := p.Argv[0]
	// here is the file of that name in the program's working directory.
	here := name
	if p.Dir != "" && !filepath.IsAbs(name) {
		here = p.Dir + "/" + name
	}
	if strings.Contains(name, "/") {
		path, err = exec.LookPath(here)
		if err != nil {
			err = explainLookup(name, here, err)
		}
		return path, err
	}
	for _, dir := range filepath.SplitList(p.searchPath()) {
		path, err = exec.LookPath(filepath.Join(dir, name))
		if err == nil && filepath.IsAbs(path) {
			return path, nil
		}
	}
	return "", explainLookup(name, here, exec.ErrNotFound)
}

// explainLookup adds the likely remedy to the error of a search.
func explainLookup(name, here string, err error) error {
	hint := ""
	if _, statErr := os.Stat(here); errors.Is(err, os.ErrPermission) {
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
