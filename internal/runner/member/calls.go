package member

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"unicode/utf8"

	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/runner/member/memberstate"
	"github.com/muster/muster/job"
)

// Do carries out a program's call that has one reply.
func (a *Attempt) Do(ctx context.Context, call *pb.Call) (reply *pb.Reply, err error) {
	reply = &pb.Reply{}
	switch request := call.GetRequest().(type) {
	case *pb.Call_Progress:
		a.Progress(request.Progress)
	case *pb.Call_Saving:
		if err = a.Saving(request.Saving); err == nil {
			reply.Value = []byte(a.checkpointRefusal(request.Saving))
		}
	case *pb.Call_Emit:
		err = a.emit(ctx, request.Emit)
	case *pb.Call_Barrier:
		err = a.barrier(ctx, request.Barrier)
	case *pb.Call_Entry:
		reply.Value, err = a.useKey(ctx, request.Entry)
	case *pb.Call_Send:
		reply.Value, err = a.send(ctx, request.Send)
	case *pb.Call_Receive:
		reply.Letter, err = a.receive(ctx, request.Receive)
	case *pb.Call_Answer:
		a.mailbox.Inspect(func(m *mailbox) { m.answer(request.Answer) })
	case *pb.Call_Commit:
		err = fault.New(job.ErrInvalid, "only a task asks to commit, and job %s has none", a.Def().GetId())
	default:
		err = errors.New("the wrapper is older than this program and does not know the call; upgrade muster")
	}
	if errors.Is(err, ErrRegrouped) {
		a.withWatchdog((*memberstate.Watchdog).Reset)
	}
	return reply, err
}

// CheckName refuses what cannot name a barrier, a key or an event.
func CheckName(what, name string) error {
	switch {
	case name == "":
		return fault.New(job.ErrInvalid, "the %s has no name", what)
	case len(name) > job.MaxNameBytes:
		return fault.New(job.ErrInvalid, "the name of the %s has %d bytes; the limit is %d", what, len(name), job.MaxNameBytes)
	case !utf8.ValidString(name):
		return fault.New(job.ErrInvalid, "the name of the %s, %q, is not valid UTF-8", what, name)
	}
	return nil
}

// CheckSize refuses a value that is past a limit.
func CheckSize(what string, size, limit int) error {
	if size > limit {
		return fault.New(job.ErrInvalid, "the %s is past the limit of %d bytes; keep large data in a file, and share its path", what, limit)
	}
	return nil
}

// CheckCall refuses a call that is wrong whatever the job's state. It also makes an event's message valid UTF-8,
// so that a call which passes can be encoded.
func CheckCall(call *pb.Call) error {
	switch request := call.GetRequest().(type) {
	case *pb.Call_Barrier:
		return CheckName("barrier", request.Barrier.GetBarrier().GetName())
	case *pb.Call_Emit:
		request.Emit.Message = text.Head(request.Emit.GetMessage(), 4*job.MaxMessageBytes)
		size := len(request.Emit.GetMessage())
		return cmp.Or(CheckName("event", request.Emit.GetName()), CheckSize("message", size, job.MaxMessageBytes))
	case *pb.Call_Entry:
		entry := request.Entry.GetEntry()
		size := max(len(entry.GetValue()), len(request.Entry.GetOld()))
		return cmp.Or(CheckName("key", entry.GetKey()), CheckSize("value", size, job.MaxValueBytes))
	case *pb.Call_Saving:
		if !isCheckpoint(request.Saving) {
			return fault.New(job.ErrInvalid, "a checkpoint's number is from 1 to %d, such as the step that was saved", job.MaxCheckpoint)
		}
	}
	return nil
}

func isCheckpoint(saving *pb.Saving) bool {
	inRange := !slices.ContainsFunc(saving.GetSaved(), func(n int64) bool { return n < 1 || n > job.MaxCheckpoint })
	return inRange && (saving.GetSavedForAll() == 0 || slices.Contains(saving.GetSaved(), saving.GetSavedForAll()))
}

// checkpointRefusal says why a checkpoint that the program has just reported will not be recorded, or returns "". It also logs the
// first refusal, since not every program shows one.
func (a *Attempt) checkpointRefusal(saving *pb.Saving) string {
	a.process.mu.Lock()
	defer a.process.mu.Unlock()
	refusal := a.checkpoints.Refusal(a.view.Get(), saving)
	if refusal != "" && !a.process.refusalLogged.Swap(true) {
		a.process.Log().Warn(refusal)
	}
	return refusal
}

// emit stores a custom event, for a master to publish.
func (a *Attempt) emit(ctx context.Context, event *pb.Event) error {
	defer a.pauseWatchdog()()
	view := a.view.Get()
	return a.process.job.Worker().Emit(ctx, a.Token(), &pb.Event{
		Worker:     new(view.Grant.GetWorker()),
		Attempt:    view.Grant.GetAttempt(),
		Host:       a.process.Self().GetHost(),
		Generation: view.Generation(),
		Name:       event.GetName(),
		Message:    event.GetMessage(),
	})
}

// Saving adds to what the attempt says of its checkpoints. It still counts while the attempt is being stopped.
func (a *Attempt) Saving(more *pb.Saving) error {
	a.process.mu.Lock()
	defer a.process.mu.Unlock()
	if err := a.checkpoints.Add(a.view.Get(), more); err != nil {
		return err
	}
	a.process.statusDue.Ring()
	return nil
}
