package embedded

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/job"
)

// loadCopy reads a data folder into memory, and lets go of it. It ends the stored sessions, whose clients cannot reach this server.
func (s *Server) loadCopy(dir string) error {
	d := &disk{path: filepath.Join(dir, fileName), readOnly: true}
	if _, err := os.Stat(d.path); errors.Is(err, fs.ErrNotExist) {
		return fault.New(job.ErrInvalid, "%s holds no data of Muster's; give the --data-dir of a run or a map", dir)
	}
	if err := d.refusal(surviveDamage(func() error { return d.open(s.tree, s.sessions) })); err != nil {
		return err
	}
	for _, id := range slices.Sorted(maps.Keys(s.sessions)) {
		s.tree.CloseSession(id)
	}
	clear(s.sessions)
	return d.close()
}
