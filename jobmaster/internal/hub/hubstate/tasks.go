package hubstate

import (
	"sort"

	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/pb"
)

// maxRunBytes is where an update stops taking runs. The rest follow in the next.
const maxRunBytes = 1 << 20

// addNotes keeps the notes that continue the attempt's sequence, and skips those that a new link repeats. They
// are kept until the journal accounts for them, because a commit that fails forgets what it was given. It returns
// false if the process sends more than it may.
func (a *attempt) addNotes(notes []*pb.Note) bool {
	next := a.assignments.GetHeard() + 1
	if held := a.report.Notes; len(held) > 0 {
		next = held[len(held)-1].GetNumber() + 1
	}
	for _, note := range notes {
		if note.GetNumber() != next {
			continue
		}
		if a.noteBytes > jobstate.MaxUnheardBytes {
			return false
		}
		a.report.Notes = append(a.report.Notes, note)
		a.noteBytes += proto.Size(note)
		next++
	}
	return true
}

// dropNotes drops the notes up to a number, which the journal now accounts for.
func (a *attempt) dropNotes(acknowledged int64) {
	notes := a.report.Notes
	for len(notes) > 0 && notes[0].GetNumber() <= acknowledged {
		a.noteBytes -= proto.Size(notes[0])
		notes = notes[1:]
	}
	if len(notes) == 0 {
		notes = nil // frees the array
	}
	a.report.Notes = notes
}

// setAssignments takes in the core's latest word on an attempt's tasks, and has its link send that.
func (s *State) setAssignments(assignments *pb.Docket) {
	a := s.attempts[assignments.GetToken()]
	if a == nil {
		return
	}
	a.assignments = assignments
	a.dropNotes(assignments.GetHeard())
	if l := a.process.link; l != nil {
		l.unsentAssignments[assignments.GetToken()] = a
		s.write(l)
	}
}

// takeAssignments returns the assignments that have changed, without the runs that the link has carried, and
// counts them as sent.
func (l *Link) takeAssignments() (changed []*pb.Docket) {
	room := maxRunBytes
	for _, a := range inOrder(l.unsentAssignments) {
		token := a.report.Token
		runs := a.assignments.GetRuns()
		runs = runs[sort.Search(len(runs), func(i int) bool { return runs[i].GetNumber() > l.lastRun[token] }):]
		taken := 0
		for ; taken < len(runs) && room > 0; taken++ {
			room -= proto.Size(runs[taken])
			l.lastRun[token] = runs[taken].GetNumber()
		}
		if a.assignments != nil {
			changed = append(changed, &pb.Docket{
				Token:     token,
				Heard:     a.assignments.GetHeard(),
				Runs:      runs[:taken],
				Revoked:   a.assignments.GetRevoked(),
				Permitted: a.assignments.GetPermitted(),
			})
		}
		if taken < len(runs) {
			break
		}
		delete(l.unsentAssignments, token)
	}
	return changed
}
