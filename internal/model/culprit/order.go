// Package culprit decides which worker is to blame when a group breaks, or that no evidence says.
//
// It does so in two steps. While failures come in, Suspicion orders them by their kind and time. When all members have been
// heard, Judge looks at the best of them together with what was seen of every member. Workers that exchange data stall
// together, so for a hang it is not the order of the timeouts that counts, but who stands at another place than the rest.
//
// A wrong name sends somebody to replace a sound host, so each rule gives up rather than guess.
//
// The package is pure, and may use only model/stack, model/crash, pb, base/text and job.
package culprit

import (
	"time"

	"github.com/muster/muster/internal/model/crash"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/job"
)

// The ranks of failures, from the likeliest cause down. They are stored.
const (
	// A death that is noticed late has happened before whatever was noticed meanwhile.
	rankExpired = iota + 1
	rankGone
	// rankUndatedHang is the hang of a worker that is too old to say when its timeout ran out.
	rankUndatedHang
	// rankOwn is an error of the worker's own, or its timeout. These go by their times.
	rankOwn
	// rankEffect is what another failure may have caused, or what is known to have come after one.
	rankEffect
)

// killLead is how long before its end a process may have been killed. It writes nothing that would tell, and its peers
// notice before the kernel has torn it down.
const killLead = 500 * time.Millisecond

// Failure is the end of an attempt that has failed.
type Failure struct {
	Result *pb.Result
	// Zxid and UnixMillis say when ZooKeeper stored the end. They are 0 if the attempt has died without a word.
	Zxid, UnixMillis int64
	// Outlived means that the attempt was seen alive after another had failed.
	Outlived bool
}

// Suspicion is how likely a cause one failure is.
type Suspicion struct {
	Rank int64
	// UnixMillis is when the trouble began. Dated means that it comes from evidence, and so may contradict the Zxid of the end.
	Zxid, UnixMillis int64
	Dated            bool
}

// SuspicionOf ranks and dates a failure.
func SuspicionOf(f Failure) Suspicion {
	age := time.Duration(f.Result.GetSample().GetAgeNanos())
	s := Suspicion{Rank: rankOf(f), Zxid: f.Zxid, Dated: age > 0 && f.UnixMillis > 0}
	if age <= 0 && f.Result.GetSignal() == "SIGKILL" {
		age = killLead
	}
	s.UnixMillis = f.UnixMillis - max(age, 0).Milliseconds()
	return s
}

func rankOf(f Failure) int64 {
	cause, sample := job.Cause(f.Result.GetCause()), f.Result.GetSample()
	switch {
	case crash.IsOwn(sample.GetCrash()):
		return rankOwn
	case f.Outlived, f.Result.GetStall().GetInduced(), sample.GetCrash().GetKind() != pb.CrashKind_CRASH_KIND_UNSPECIFIED:
		return rankEffect
	case cause == job.CauseSessionExpired:
		return rankExpired
	case cause == job.CauseProcessGone:
		return rankGone
	case cause == job.CauseHung && sample == nil:
		return rankUndatedHang
	}
	return rankOwn
}

// Before reports whether s is a likelier cause than the suspect so far.
func (s Suspicion) Before(suspect Suspicion) bool {
	switch {
	case s.Rank != suspect.Rank:
		return s.Rank < suspect.Rank
	case s.Rank == rankEffect: // none of these says more than the first that was noticed
		return false
	case s.Dated || suspect.Dated:
		return s.UnixMillis < suspect.UnixMillis
	}
	return s.Zxid < suspect.Zxid
}

// MayBeEffect reports whether another failure may have caused this one.
func (s Suspicion) MayBeEffect() bool { return s.Rank == rankEffect }

// Stored returns the suspicion of an incident's suspect.
func Stored(incident *pb.Incident) Suspicion {
	s := Suspicion{
		Rank:       incident.GetSuspectRank(),
		Zxid:       incident.GetSuspectZxid(),
		UnixMillis: incident.GetSuspectUnixMillis(),
		Dated:      incident.GetSuspectDated(),
	}
	if s.Rank == 0 { // an older master has stored it
		s.Rank = rankOf(Failure{Result: &pb.Result{Cause: incident.GetSuspect().GetCause()}})
	}
	return s
}

// Store is the reverse of Stored.
func (s Suspicion) Store(incident *pb.Incident) {
	incident.SuspectRank = s.Rank
	incident.SuspectZxid = s.Zxid
	incident.SuspectUnixMillis = s.UnixMillis
	incident.SuspectDated = s.Dated
}
