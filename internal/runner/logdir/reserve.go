package logdir

import (
	"errors"
	"math"
	"syscall"
)

// maxReserve is far more than the store of a group job grows by at once.
const maxReserve = 256 << 20

// errReserve refuses text for which the disk has room only in its reserve.
var errReserve = errors.New("the rest of the disk is kept free for the job's store")

// ReserveForStore is the Reserve for a folder that may share its disk with the job's store, which ends the job if it cannot write.
func ReserveForStore(dir string) int64 { return min(freeBytes(dir)/2, maxReserve) }

// freeBytes is the room that the disk of a folder has left. One that cannot tell is taken to have enough.
func freeBytes(dir string) int64 {
	var disk syscall.Statfs_t
	if syscall.Statfs(dir, &disk) != nil || disk.Blocks == 0 {
		return math.MaxInt64
	}
	return int64(disk.Bavail * uint64(disk.Bsize))
}

// checkReserve returns errReserve if some more bytes would cut into the reserve.
func (c Config) checkReserve(bytes int) error {
	if c.Reserve > 0 && freeBytes(c.Dir)-int64(bytes) < c.Reserve {
		return errReserve
	}
	return nil
}
