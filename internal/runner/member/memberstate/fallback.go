package memberstate

// Fallback decides what one attempt does through ZooKeeper in place of its link: it fetches its grant, and
// answers a roll call with a marker. The zero value is ready for use.
type Fallback struct {
	// grantRead means that the grant's znode has not changed since it was last read.
	grantRead bool
	// marker is the roll call whose marker exists, or 0.
	marker int64
}

// FallbackStep is what an attempt must do, in the order of the fields. The zero value is nothing.
type FallbackStep struct {
	// ReadGrant asks for the grant's znode to be read.
	ReadGrant bool
	// Withdraw is a roll call that is over, whose marker must be deleted.
	Withdraw int64
	// Answer is a roll call whose marker must be created.
	Answer int64
}

// GrantChanged notes that the watch on the grant's znode has fired.
func (f *Fallback) GrantChanged() { f.grantRead = false }

// Next returns what is to be done now, and counts it as done. An attempt that is hung or dying answers a roll call with its
// end, and answersWithEnd is called to find that out.
func (f *Fallback) Next(view AttemptView, unlinked bool, answersWithEnd func() bool) (step FallbackStep) {
	granted := view.Grant != nil
	if unlinked && !granted && !f.grantRead {
		step.ReadGrant = true
		f.grantRead = true
	}
	rollCall := view.Phase.GetRollCall()
	if f.marker != rollCall {
		step.Withdraw = f.marker
		f.marker = 0
	}
	if unlinked && granted && f.marker != rollCall && !view.Examining() && !answersWithEnd() {
		step.Answer = rollCall
		f.marker = rollCall
	}
	return step
}

// Idle reports whether no change of the view can give Next something to do. The attempts of a linked process
// then sleep through each new phase.
func (f *Fallback) Idle(unlinked bool) bool { return !unlinked && f.marker == 0 }
