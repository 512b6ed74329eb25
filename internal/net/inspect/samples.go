package inspect

import (
	"context"
	"errors"

	"github.com/muster/muster/internal/net/exchange"
	"github.com/muster/muster/internal/pb"
)

// ErrTooOld means that a process has answered a request for samples with a log, as those of earlier releases do.
var ErrTooOld = errors.New("its process is too old to take a stack; upgrade muster there")

// SampleWith sets the function that looks at the programs of all the process's workers. It must come before the first call.
func (s *Server) SampleWith(sample func(context.Context) []*pb.Sample) { s.sample = sample }

func (s *Server) sendSamples(ctx context.Context, responder *exchange.Responder) {
	for _, sample := range s.sample(ctx) {
		if responder.Send(&pb.Activity{Sample: sample}) != nil {
			return
		}
	}
	// An empty sample tells this reply from a log's last.
	_ = responder.Send(&pb.Activity{Sample: &pb.Sample{}, Done: true}) // the caller notices a loss
}

// FetchSamples asks a process for the stacks of its workers.
func FetchSamples(ctx context.Context, secret []byte, target *pb.Process) (samples []*pb.Sample, err error) {
	tooOld := false
	err = Fetch(ctx, secret, target, &pb.ActivityRequest{Samples: true}, func(reply *pb.Activity) bool {
		tooOld = reply.GetSample() == nil
		if !tooOld && !reply.GetDone() {
			samples = append(samples, reply.GetSample())
		}
		return !tooOld
	})
	if tooOld {
		return nil, ErrTooOld
	}
	return samples, err
}
