// Package logdir keeps what each attempt of each worker leaves behind as plain files, and reads them back:
//
//	DIR/JOB_UID/worker-2/attempt-1/stdout.log, stderr.log, error.json, stacks.txt
//
// A Writer takes the text from the commands and writes it in the background, so that a full or slow disk holds up no job.
// Text that it must drop is counted in a line at the place where it is missing. A Job reads the files.
//
// The package may use only base and job.
package logdir

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// The files of an attempt.
const (
	Stdout    = "stdout.log"
	Stderr    = "stderr.log"
	ErrorFile = "error.json"
	Stacks    = "stacks.txt"
)

const (
	// DefaultLimit is how much is kept of each of an attempt's two streams.
	DefaultLimit = 64 << 20
	// MaxSavedBytes bounds each other file of an attempt.
	MaxSavedBytes = 4 << 20
	// KeptAttempts is how many of a worker's latest attempts are kept, besides its first.
	KeptAttempts = 20
	// MaxPathBytes bounds the path of the folder, which is stored with each worker.
	MaxPathBytes = 512

	attemptPrefix = "attempt-"
	// olderSuffix marks the half of a stream that came before the one that is being written.
	olderSuffix = ".1"
	// lostInfix is followed by a number in the name of an empty file. That many bytes are missing at the end of the stream. A
	// disk that takes no more data can usually still name a file.
	lostInfix = ".lost-"
	// continuedLine starts each file of a stream but the first.
	continuedLine = "[muster: %d bytes of this stream came before this file]\n"
)

// droppedLine stands where text is missing.
func droppedLine(bytes int64) string {
	return fmt.Sprintf("[muster: %d bytes are missing here: the disk was full or too slow]\n", bytes)
}

// Job is the folder of one job's files. The empty Job has none.
type Job string

// JobIn returns a job's folder within dir. Its name has the start of the UID, since an ID may be used again.
func JobIn(dir, id, uid string) Job { return Job(filepath.Join(dir, fmt.Sprintf("%s_%.8s", id, uid))) }

// InDataDir returns where a run with a data folder keeps its files, unless it is told of another place.
func InDataDir(dataDir string) string { return filepath.Join(dataDir, "logs") }

func (j Job) worker(number int) string {
	return filepath.Join(string(j), fmt.Sprint("worker-", number))
}

// Folder returns the folder of one attempt.
func (j Job) Folder(worker, attempt int) string {
	return filepath.Join(j.worker(worker), fmt.Sprint(attemptPrefix, attempt))
}

// Attempts lists, in order, the attempts of a worker that have a folder.
func (j Job) Attempts(worker int) (attempts []int) {
	if j == "" {
		return nil
	}
	entries, _ := os.ReadDir(j.worker(worker)) // no folder, no attempts
	for _, entry := range entries {
		digits, isAttempt := strings.CutPrefix(entry.Name(), attemptPrefix)
		if attempt, err := strconv.Atoi(digits); isAttempt && err == nil {
			attempts = append(attempts, attempt)
		}
	}
	slices.Sort(attempts)
	return attempts
}
