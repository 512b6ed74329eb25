// Package crash finds the error that has ended a program in its stderr or its error file, and tells a program's own errors from
// those that a peer's failure causes. It is pure, and may use only model/stack, pb and base/text.
package crash

import (
	"encoding/json"
	"regexp"
	"strings"
	"time"

	"github.com/muster/muster/internal/pb"
)

var (
	// ofCollective matches the errors of gloo, NCCL and PyTorch's store.
	ofCollective = regexp.MustCompile(`(?i)gloo|nccl|c10d|Dist(Network|Store|Backend)Error|TCPStore|monitoredBarrier|Horovod`)
	// ofOwnHost matches errors in which no peer has a part, although they may speak of a timeout.
	ofOwnHost = regexp.MustCompile(`DataLoader|CUDA error`)
	// peerAbsent matches a collective that has waited in vain, or has met another. peerLost matches a broken connection.
	peerAbsent = regexp.MustCompile(`(?i)timed out|(operation|wait|application|socket|collective|i/o) timeout|` +
		`TimeoutError|mismatch between collectives|` +
		`op\.preamble\.length|failed to pass monitoredBarrier|communicator was aborted`)
	peerLost = regexp.MustCompile(`(?i)connection (was likely )?(closed|reset|refused|aborted|lost)|` +
		`Connection(Reset|Refused|Aborted)Error|` +
		`broken ?pipe|socket closed|connectFullMesh failed|remote process exit|ncclRemoteError|generation \d+ has ended`)
)

// KindOf says whether an error's text blames the program itself. Where, if it is known, is the collective in which it was raised.
func KindOf(message, where string) pb.CrashKind {
	lost, absent := peerLost.MatchString(message), peerAbsent.MatchString(message)
	switch {
	case !lost && !absent, ofOwnHost.MatchString(message):
		return pb.CrashKind_CRASH_KIND_UNSPECIFIED
	case where == "" && !ofCollective.MatchString(message):
		return pb.CrashKind_CRASH_KIND_CONNECTION
	case absent:
		return pb.CrashKind_CRASH_KIND_PEER_ABSENT
	}
	return pb.CrashKind_CRASH_KIND_PEER_LOST
}

// IsOwn reports whether a crash is known, and is the program's own.
func IsOwn(c *pb.Crash) bool {
	return c.GetSummary() != "" && c.GetKind() == pb.CrashKind_CRASH_KIND_UNSPECIFIED
}

// InCollective reports whether a crash is that of a collective which a peer has let down.
func InCollective(c *pb.Crash) bool {
	return c.GetKind() == pb.CrashKind_CRASH_KIND_PEER_LOST || c.GetKind() == pb.CrashKind_CRASH_KIND_PEER_ABSENT
}

// OfErrorFile reads what PyTorch's @record has written of an uncaught exception. It returns nil for anything else.
func OfErrorFile(content []byte) *pb.Crash {
	var recorded struct {
		Message struct {
			Message   string
			ExtraInfo struct {
				Callstack string `json:"py_callstack"`
			}
		}
	}
	if json.Unmarshal(content, &recorded) != nil || recorded.Message.Message == "" {
		return nil
	}
	traceback := recorded.Message.ExtraInfo.Callstack
	summary, _, _ := strings.Cut(recorded.Message.Message, "\n")
	c := &pb.Crash{Summary: summary, Kind: KindOf(recorded.Message.Message, "")}
	var scanner Scanner
	scanner.Write(time.Time{}, []byte(traceback+"\n"))
	if found := scanner.latest(); found.Crash != nil {
		c = found.Crash
	}
	c.Traceback = traceback
	c.Uncaught = true
	return c
}
