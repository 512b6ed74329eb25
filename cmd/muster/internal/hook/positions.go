package hook

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/job"
)

const (
	// positionsHeader is the first line of a file of Positions.
	positionsHeader = "muster events --all"
	// maxPositionsBytes is room for twice the lines of 100,000 jobs with the longest IDs.
	maxPositionsBytes = 64 << 20
	// spareLines is how many outdated lines a file may have beyond one for each job.
	spareLines = 1000
)

// Position is how far the events of one job have been handled.
type Position struct {
	Job string
	Seq int64
	// Ended means that Seq is the job's last event.
	Ended bool
}

// Positions is a cursor in the events of all jobs. Its file has a line "JOB_UID SEQ ENDED JOB" for each move, of which a job's last
// counts. So saving a move costs the same however many jobs there are. The file is rewritten when half of it is outdated.
type Positions struct {
	// Resumed means that the file had been written before.
	Resumed bool

	file  string
	byUID map[string]Position
	// unsaved holds the UIDs whose position the file lacks.
	unsaved map[string]bool
	// lines counts the positions in the file. It is -1 until this process has written the file, whose last line may be torn.
	lines int
}

// OpenPositions reads a cursor file, if it exists. With no name, the positions are kept only in memory.
func OpenPositions(file string) (*Positions, error) {
	p := &Positions{file: file, byUID: map[string]Position{}, unsaved: map[string]bool{}, lines: -1}
	content, err := readCursorFile(file, maxPositionsBytes)
	if err != nil || strings.TrimSpace(content) == "" {
		return p, err
	}
	foreign := fault.New(job.ErrInvalid, "%s is not a cursor file of events --all; name another, or delete it to start afresh", file)
	header, rest, _ := strings.Cut(content, "\n")
	if strings.TrimSpace(header) != positionsHeader {
		return nil, foreign
	}
	p.Resumed = true
	for line := range strings.Lines(rest) {
		var uid string
		var at Position
		_, err := fmt.Sscan(line, &uid, &at.Seq, &at.Ended, &at.Job)
		switch {
		case err == nil && at.Seq >= 0:
			p.byUID[uid] = at
		case strings.TrimSpace(line) != "" && strings.HasSuffix(line, "\n"): // a crash may leave the last line unfinished
			return nil, foreign
		}
	}
	return p, nil
}

// Of returns the position in a job, if there is one.
func (p *Positions) Of(uid string) (at Position, known bool) {
	at, known = p.byUID[uid]
	return at, known
}

// UIDs lists the jobs in which there is a position.
func (p *Positions) UIDs() []string { return slices.Sorted(maps.Keys(p.byUID)) }

// Move sets the position in a job. Save stores it.
func (p *Positions) Move(uid string, to Position) {
	if p.byUID[uid] != to {
		p.byUID[uid] = to
		p.unsaved[uid] = true
	}
}

// Forget drops a job that no longer exists.
func (p *Positions) Forget(uid string) {
	delete(p.byUID, uid)
	delete(p.unsaved, uid)
}

// Save returns once all moves are on disk.
func (p *Positions) Save() (err error) {
	switch {
	case p.file == "":
	case p.lines < 0 || p.lines > 2*len(p.byUID)+spareLines:
		err = replaceFile(p.file, positionsHeader+"\n"+p.linesOf(p.UIDs()))
		p.lines = len(p.byUID)
	case len(p.unsaved) > 0:
		err = appendToFile(p.file, p.linesOf(slices.Sorted(maps.Keys(p.unsaved))))
		p.lines += len(p.unsaved)
	}
	clear(p.unsaved)
	if err != nil {
		p.lines = -1
		return fmt.Errorf("cannot save the cursor: %w", err)
	}
	return nil
}

func (p *Positions) linesOf(uids []string) string {
	var lines strings.Builder
	for _, uid := range uids {
		at := p.byUID[uid]
		fmt.Fprintln(&lines, uid, at.Seq, at.Ended, at.Job)
	}
	return lines.String()
}

func appendToFile(name, content string) error {
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteString(content)
	return errors.Join(err, file.Sync(), file.Close())
}
