package runs

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"syscall"
)

// holderName is the file in a data folder that says where the folder is served. It counts only while it is locked, so neither a
// killed server nor a copy of the folder misleads a reader.
const holderName = "holder" + suffix

// Hold tells readers of a data folder where the server that has opened it listens, until release is called. If the disk
// refuses, they are only told that the folder is in use.
func Hold(dataDir, servers, root string) (release func()) {
	if dataDir == "" {
		return func() {}
	}
	path := filepath.Join(dataDir, holderName)
	_ = os.Remove(path) // a reader may still have the last holder's file open
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return func() {}
	}
	release = func() {
		// The next server may have the folder by now, and a file of its own there.
		own, _ := file.Stat()
		if present, err := os.Stat(path); err == nil && os.SameFile(own, present) {
			_ = os.Remove(path)
		}
		_ = file.Close()
	}
	if errors.Join(lock(file, syscall.LOCK_EX), json.NewEncoder(file).Encode(Run{Servers: servers, Root: root})) != nil {
		release()
	}
	return release
}

// HolderOf returns the server that has a data folder open, if one has. Its Job is empty.
func HolderOf(dataDir string) (Run, bool) { return read(filepath.Join(dataDir, holderName)) }
