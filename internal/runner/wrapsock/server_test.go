package wrapsock

import (
	"context"
	"net"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protodelim"

	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/testkit/rig"
)

func TestALargeCallIsReadOnlyAfterAValidKey(t *testing.T) {
	server := rig.Must(Listen())
	defer server.Close()
	heard := make(chan string, 1)
	env, revoke := server.Share(nil, func(message string) { heard <- message })
	defer revoke()
	socket, key := strings.TrimPrefix(env[0], SocketVariable+"="), strings.TrimPrefix(env[1], KeyVariable+"=")
	// It is more than a socket's buffers hold, so it can be sent only if the server reads it.
	large := &pb.Call_Fail{Fail: strings.Repeat("x", 16<<20)}

	for _, wrong := range []string{"", "wrong", strings.Repeat("k", 1000)} {
		conn := rig.Must(net.Dial("unix", socket))
		if _, err := protodelim.MarshalTo(conn, &pb.Call{Key: wrong, Request: large}); err == nil {
			t.Errorf("with a wrong key of %d bytes, the whole call was read", len(wrong))
		}
		conn.Close()
	}
	rig.Must(Do(t.Context(), socket, key, &pb.Call{Request: large}))
	if <-heard != large.Fail {
		t.Error("the call did not arrive whole")
	}
	_, err := Do(t.Context(), socket, "wrong", &pb.Call{Request: &pb.Call_Fail{Fail: "small"}})
	if err == nil || !strings.Contains(err.Error(), "has ended") {
		t.Errorf("a small call with a wrong key got %v", err)
	}
}

// reports is an attempt that notes the steps that it is told.
type reports struct {
	Attempt
	steps chan int64
}

func (r reports) Do(_ context.Context, call *pb.Call) (*pb.Reply, error) {
	r.steps <- call.GetProgress().GetStep()
	return &pb.Reply{}, nil
}

func TestAReportThatHasBeenOvertakenIsDropped(t *testing.T) {
	server := rig.Must(Listen())
	defer server.Close()
	attempt := reports{steps: make(chan int64, 1)}
	env, revoke := server.Share(attempt, nil)
	defer revoke()
	socket, key := strings.TrimPrefix(env[0], SocketVariable+"="), strings.TrimPrefix(env[1], KeyVariable+"=")
	var counted []int64
	for step, order := range []*pb.ReportOrder{
		{Pid: 7, Sequence: 20}, {Pid: 7, Sequence: 10}, {Pid: 7, Sequence: 20}, {Pid: 8, Sequence: 5}, nil, nil,
	} {
		report := &pb.Call_Progress{Progress: &pb.Progress{Step: int64(step)}}
		rig.Must(Do(t.Context(), socket, key, &pb.Call{Request: report, Order: order}))
		if len(attempt.steps) > 0 {
			counted = append(counted, <-attempt.steps)
		}
	}
	if !slices.Equal(counted, []int64{0, 2, 3, 4, 5}) {
		t.Errorf("the steps that counted are %v", counted)
	}
}
