// Package local carries calls from inside a wrapped command to its wrapper, over a Unix socket. A key in
// the command's environment ties them to its attempt, so they need no credentials and no session.
package local

import (
	"context"
	"errors"
	"iter"

	"github.com/muster/muster/internal/fault"
	"github.com/muster/muster/internal/member"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/text"
	"github.com/muster/muster/job"
)

// The variables that a wrapper gives its command.
const (
	SocketVariable = "MUSTER_SOCKET"
	KeyVariable    = "MUSTER_KEY"
)

// Attempt is what a program sees of its attempt, be it its own or its wrapper's.
type Attempt interface {
	Job() (id, uid string, size int)
	Standing() (member.Standing, <-chan struct{})
	Roster(ctx context.Context, generation int64) ([]*pb.Worker, error)
	Notices(ctx context.Context) iter.Seq2[*pb.Event, error]
	// Progress never blocks.
	Progress(*pb.Progress)
}

func errorKinds() map[string]error {
	return map[string]error{
		"fenced": member.ErrFenced, "stopped": member.ErrStopped, "regrouped": member.ErrRegrouped,
		"hung": member.ErrHung, "not_found": job.ErrNotFound, "trimmed": job.ErrTrimmed,
	}
}

func troubleOf(err error) *pb.Trouble {
	if err == nil {
		return nil
	}
	trouble := &pb.Trouble{Message: text.Head(err.Error(), job.MaxMessageBytes)}
	for name, kind := range errorKinds() {
		if errors.Is(err, kind) {
			trouble.Kind = name
		}
	}
	return trouble
}

func errorOf(trouble *pb.Trouble) error {
	if trouble == nil {
		return nil
	}
	return fault.New(errorKinds()[trouble.GetKind()], "%s", trouble.GetMessage())
}
