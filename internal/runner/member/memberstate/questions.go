package memberstate

import "github.com/muster/muster/internal/pb"

// Questions are the occasions on which an attempt's program is looked at, for the search for a root cause.
type Questions struct {
	// RollCall and StackCall are the latest of each.
	RollCall, StackCall int64
	// Hung means that the attempt's timeout has run out.
	Hung bool
}

// examinations is the part of an AttemptView that keeps an order to stop from the program until it has been looked at.
// Otherwise it would have left the place where it stood. The zero value holds nothing back.
type examinations struct {
	// Asked is what has been asked so far. Answered catches up with it.
	Asked    Questions
	answered Questions
	// enabled means that there is a program to look at, and atRollCalls that it may be dying of an error unnoticed.
	enabled, atRollCalls bool
	// heldBack is the reason to stop that waits for the answers.
	heldBack error
}

// BeginExaminations is called once, when the attempt's program can be looked at. A stack call that is open by then is about
// earlier programs, and must not have this one held.
func (v *AttemptView) BeginExaminations(atRollCalls bool) {
	v.enabled = true
	v.atRollCalls = atRollCalls
	v.answered.StackCall = v.Phase.GetStackCall().GetNumber()
	v.Asked.StackCall = v.answered.StackCall
	v.ask(false)
}

// ask notes the questions of the present phase. Nothing is asked of a program that has been told to stop.
func (v *AttemptView) ask(hung bool) {
	if !v.enabled || v.Stop != nil || v.Grant == nil {
		return
	}
	v.Asked.Hung = v.Asked.Hung || hung
	v.Asked.StackCall = max(v.Asked.StackCall, v.Phase.GetStackCall().GetNumber())
	if v.atRollCalls {
		v.Asked.RollCall = max(v.Asked.RollCall, v.Phase.GetRollCall())
	}
}

// Examining reports whether questions are open. The attempt answers no roll call meanwhile.
func (v AttemptView) Examining() bool { return v.Asked != v.answered }

// NeedsStack reports whether an open question is about where the program stands.
func (v AttemptView) NeedsStack() bool {
	return v.Asked.Hung != v.answered.Hung || v.Asked.StackCall != v.answered.StackCall
}

// Answer closes questions. With the last of them, the program learns of any reason to stop.
func (v *AttemptView) Answer(answered Questions) {
	v.answered = answered
	v.Asked.StackCall = max(v.Asked.StackCall, answered.StackCall)
	if !v.Examining() {
		v.StopFor(v.heldBack)
	}
}

// BelongsToThisIncident reports whether a sample, which may be nil, is not left over from an incident that the attempt has survived.
func (v AttemptView) BelongsToThisIncident(sample *pb.Sample) bool {
	return sample != nil && sample.GetGeneration() == v.Generation()
}

// MayBuildOn reports whether a sample still says where the program stands, because it was taken for the present stack call or hang.
func (v AttemptView) MayBuildOn(sample *pb.Sample) bool {
	forThisCall := sample.GetStackCall() != 0 && sample.GetStackCall() == v.Phase.GetStackCall().GetNumber()
	return v.BelongsToThisIncident(sample) && (forThisCall || v.answered.Hung)
}
