// Package runs lets a user's other commands find a muster run by its job's ID, or by its data folder. Each run keeps a locked
// file in a folder that only its user can enter. The lock ends with the process, however that ends.
//
// It may use only base and job.
package runs

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/job"
)

const (
	suffix       = ".run"
	socketPrefix = "unix:"
	// maxTempBytes leaves room for the folder and a name within the limit on a socket's path.
	maxTempBytes = 64
)

// Run says where a run's store is.
type Run struct {
	Job, Servers, Root string
	// path is the file that the run keeps locked.
	path string
}

// Embedded reports whether the store ends with the run.
func (r Run) Embedded() bool { return strings.HasPrefix(r.Servers, socketPrefix) }

// folder returns where this user's runs keep their files and sockets.
func folder() string {
	temp := os.TempDir()
	if len(temp) > maxTempBytes || !filepath.IsAbs(temp) {
		temp = "/tmp"
	}
	return filepath.Join(temp, fmt.Sprintf("muster-%d", os.Geteuid()))
}

// checkFolder refuses a folder that somebody else could have prepared.
func checkFolder() error {
	info, err := os.Lstat(folder())
	if err != nil {
		return err
	}
	stat, ok := info.Sys().(*syscall.Stat_t)
	isOwn := ok && int(stat.Uid) == os.Geteuid()
	if !isOwn || !info.IsDir() || info.Mode().Perm() != 0o700 {
		return fault.New(job.ErrDenied, "%s is not a folder private to this user; remove it, or set TMPDIR to another place", folder())
	}
	return nil
}

func makeFolder() error {
	if err := os.Mkdir(folder(), 0o700); err != nil && !errors.Is(err, os.ErrExist) {
		return fmt.Errorf("%w; set TMPDIR to a folder that can be written", err)
	}
	return checkFolder()
}

// NewSocket returns an address for an embedded server that no other user can reach.
func NewSocket() (string, error) {
	return socketPrefix + filepath.Join(folder(), rand.Text()[:12]+".sock"), makeFolder()
}

// Announce makes a run known until withdraw is called. It also clears away what killed runs have left.
func Announce(run Run) (withdraw func(), err error) {
	if err := makeFolder(); err != nil {
		return nil, err
	}
	guard, err := os.Open(folder())
	if err != nil {
		return nil, err
	}
	defer guard.Close()
	// Nobody holds this lock for longer than the rest of this function takes.
	if err := lock(guard, syscall.LOCK_EX); err != nil {
		return nil, err
	}
	for _, id := range ids() {
		other, alive := read(pathOf(id))
		if !alive {
			removeRemains(id, other)
		} else if id == run.Job {
			return nil, fault.New(job.ErrInvalid, "job %s is already being run on this machine; choose another --job, or leave it out", id)
		}
	}
	// The file gets its name only when it is locked and whole, so that no reader takes the run for dead.
	file, err := os.CreateTemp(folder(), "new")
	if err != nil {
		return nil, err
	}
	err = errors.Join(lock(file, syscall.LOCK_EX), json.NewEncoder(file).Encode(run), os.Rename(file.Name(), pathOf(run.Job)))
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return func() {
		_ = os.Remove(pathOf(run.Job))
		_ = file.Close()
	}, nil
}

// removeRemains removes the file and the socket of a run that was killed.
func removeRemains(id string, run Run) {
	_ = os.Remove(pathOf(id))
	if socket := strings.TrimPrefix(run.Servers, socketPrefix); filepath.Dir(socket) == folder() {
		_ = os.Remove(socket)
	}
}

// Find returns the run of a job, if one is under way.
func Find(id string) (Run, bool) {
	if checkFolder() != nil {
		return Run{}, false
	}
	return read(pathOf(id))
}

// All returns the runs that are under way.
func All() (all []Run) {
	for _, id := range ids() {
		if run, found := Find(id); found {
			all = append(all, run)
		}
	}
	return all
}

// AwaitExit blocks for as long as the run lasts.
func (r Run) AwaitExit() {
	if file, err := os.Open(r.path); err == nil {
		defer file.Close()
		_ = lock(file, syscall.LOCK_SH)
	}
}

func pathOf(id string) string { return filepath.Join(folder(), id+suffix) }

// ids lists the jobs that have a file, whether or not their run is alive.
func ids() (ids []string) {
	entries, _ := os.ReadDir(folder()) // no folder, no runs
	for _, entry := range entries {
		if id, ok := strings.CutSuffix(entry.Name(), suffix); ok {
			ids = append(ids, id)
		}
	}
	return ids
}

// maxFileBytes is far more than a job's file takes.
const maxFileBytes = 64 << 10

// read returns what a run's file says. The run is alive if it still holds the file's lock.
func read(path string) (run Run, alive bool) {
	run.path = path
	file, err := os.Open(path)
	if err != nil {
		return run, false
	}
	defer file.Close()
	err = json.NewDecoder(io.LimitReader(file, maxFileBytes)).Decode(&run)
	return run, err == nil && errors.Is(lock(file, syscall.LOCK_SH|syscall.LOCK_NB), syscall.EWOULDBLOCK)
}

// lock is flock, repeated if a signal interrupts it.
func lock(file *os.File, how int) error {
	for {
		if err := syscall.Flock(int(file.Fd()), how); !errors.Is(err, syscall.EINTR) {
			return err
		}
	}
}
