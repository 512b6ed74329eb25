// Package pyclient makes the Python client importable for commands: it writes the copy in the binary into a zip archive, for
// the end of their PYTHONPATH. The module at the top of the archive gives way to any muster that the user has.
//
// The package may use python and procrun.
package pyclient

import (
	"archive/zip"
	"bytes"
	"cmp"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/sirupsen/logrus"

	"github.com/muster/muster/internal/runner/procrun"
	"github.com/muster/muster/python"
)

const (
	pathVariable = "PYTHONPATH"
	// preloadFolder is the archive's folder for the code of a warm interpreter.
	preloadFolder = "preload"
	// coldFolder has the part of that code which serves an interpreter that starts cold.
	coldFolder = "cold"
	// readable lets commands import the archive also if they run as another user.
	readable = 0o644
)

// Archive is the client in the first of some folders that can be written. It is safe for concurrent use.
//
// The file is named after its user and its content, and is never removed. So all wrappers share it, and one that is killed
// leaves nothing of its own behind.
type Archive struct {
	dirs    []string
	content []byte
	log     logrus.FieldLogger

	mu     sync.Mutex
	path   string
	warned sync.Once
}

// UserFolders lists the places for an archive that this user's commands import. A service may have no cache folder.
func UserFolders() (dirs []string) {
	if cache, err := os.UserCacheDir(); err == nil {
		dirs = append(dirs, filepath.Join(cache, "muster"))
	}
	return append(dirs, os.TempDir())
}

// NewArchive writes nothing yet.
func NewArchive(dirs []string, log logrus.FieldLogger) (*Archive, error) {
	content, err := pack()
	if err != nil {
		return nil, err
	}
	return &Archive{dirs: dirs, content: content, log: log}, nil
}

// AddTo returns an environment in which the client can be imported. If the archive cannot be written it warns once and
// returns env as it is, since most commands can do without. So does a nil Archive, without the warning.
func (a *Archive) AddTo(env []string) []string {
	if a == nil {
		return env
	}
	archive, err := a.write()
	if err != nil {
		a.warned.Do(func() { a.log.Warnf("Python commands can import muster only if it is installed: %v", err) })
		return env
	}
	given, _ := procrun.LookupEnv(env, pathVariable)
	entries := filepath.SplitList(given)
	if slices.Contains(entries, archive) { // as for a run within a run
		return env
	}
	joined := strings.Join(append(entries, archive), string(filepath.ListSeparator))
	return procrun.MergeEnv(env, []string{pathVariable + "=" + joined})
}

// PreloadHook returns the entry for the start of PYTHONPATH that makes an interpreter a warm one.
func (a *Archive) PreloadHook() (string, error) {
	archive, err := a.write()
	return filepath.Join(archive, preloadFolder), err
}

// AddRendezvousHook returns an environment in which Python waits for PyTorch's store with short pauses. Python takes the hook out
// of its environment as it starts. If the archive cannot be written, env stays as it is, and AddTo has said so.
func (a *Archive) AddRendezvousHook(env []string) []string {
	archive, err := a.write()
	if err != nil {
		return env
	}
	given, _ := procrun.LookupEnv(env, pathVariable)
	entries := slices.Insert(filepath.SplitList(given), 0, filepath.Join(archive, coldFolder))
	return procrun.MergeEnv(env, []string{pathVariable + "=" + strings.Join(entries, string(filepath.ListSeparator))})
}

// write returns the path of the file. It looks each time, because such folders are cleaned while jobs run.
func (a *Archive) write() (_ string, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.path != "" && a.isOurs(a.path) {
		return a.path, nil
	}
	for _, dir := range a.dirs {
		if a.path, err = a.writeIn(dir); err == nil {
			break
		}
	}
	return a.path, err
}

// writeIn returns the absolute path of the file in one folder, and makes both if need be.
func (a *Archive) writeIn(dir string) (string, error) {
	dir, err := filepath.Abs(dir)
	if err == nil {
		err = os.MkdirAll(dir, 0o700)
	}
	if err != nil {
		return "", err
	}
	shared := filepath.Join(dir, fmt.Sprintf("muster-python-%d-%.8x.zip", os.Geteuid(), sha256.Sum256(a.content)))
	if a.isOurs(shared) && a.isWhole(shared) {
		return shared, nil
	}
	file, err := os.CreateTemp(dir, "muster-python-*.zip")
	if err != nil {
		return "", err
	}
	_, err = file.Write(a.content)
	if err = cmp.Or(err, file.Chmod(readable), file.Close()); err != nil {
		_ = os.Remove(file.Name()) // the first error says what is wrong
		return "", err
	}
	if os.Rename(file.Name(), shared) != nil { // another user holds that name
		return file.Name(), nil //nolint:nilerr // this name serves as well
	}
	return shared, nil
}

// isOurs reports whether a file is one that no other user can have written. Commands run the code in it.
func (a *Archive) isOurs(name string) bool {
	info, err := os.Lstat(name)
	if err != nil || info.Mode() != readable || info.Size() != int64(len(a.content)) {
		return false
	}
	stat, ok := info.Sys().(*syscall.Stat_t)
	return ok && int(stat.Uid) == os.Geteuid()
}

// isWhole finds a file whose data was lost in a power cut.
func (a *Archive) isWhole(name string) bool {
	content, err := os.ReadFile(name)
	return err == nil && bytes.Equal(content, a.content)
}

// pack returns the archive, which is the same each time. It is not compressed, since a Python may lack zlib.
func pack() ([]byte, error) {
	var packed bytes.Buffer
	archive := zip.NewWriter(&packed)
	for _, part := range []struct{ sources, folder string }{
		{"shim/*.py", ""},
		{"muster/*.py", "client/muster"},
		{"preload/*.py", preloadFolder},
		{"preload/sitecustomize.py", coldFolder},
		{"preload/_muster_rendezvous.py", coldFolder},
	} {
		if err := addFiles(archive, part.sources, part.folder); err != nil {
			return nil, err
		}
	}
	err := archive.Close()
	return packed.Bytes(), err
}

// addFiles copies the sources that match a pattern into a folder of an archive.
func addFiles(archive *zip.Writer, pattern, folder string) error {
	names, err := fs.Glob(python.Source, pattern)
	if err != nil {
		return err
	}
	for _, name := range names {
		source, err := python.Source.ReadFile(name)
		if err != nil {
			return err
		}
		entry, err := archive.CreateHeader(&zip.FileHeader{Name: path.Join(folder, path.Base(name)), Method: zip.Store})
		if err != nil {
			return err
		}
		if _, err := entry.Write(source); err != nil {
			return err
		}
	}
	return nil
}
