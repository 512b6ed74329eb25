package activity

import (
	"context"
	"net"
	"slices"
	"time"

	"google.golang.org/protobuf/encoding/protodelim"

	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/probe"
)

const reportsPerReply = 4096

// LeaderGuest tells the progress of all workers, which their links bring to the leader.
func (d *Desk) LeaderGuest(progress func() []*pb.Progress) probe.Guest {
	return func(_ context.Context, raw net.Conn) {
		conn, _, ok := d.greet(raw)
		if !ok || conn.SetDeadline(time.Now().Add(patience)) != nil {
			return
		}
		for chunk := range slices.Chunk(progress(), reportsPerReply) {
			if _, err := protodelim.MarshalTo(conn, &pb.Activity{Workers: chunk}); err != nil {
				return
			}
		}
		_, _ = protodelim.MarshalTo(conn, &pb.Activity{Done: true}) // the caller notices a loss
	}
}

// FetchProgress asks a leader for what its LeaderGuest tells.
func FetchProgress(ctx context.Context, secret []byte, leader *pb.Leader) (all []*pb.Progress, err error) {
	target := &pb.Process{Token: leader.GetProcess().GetToken(), ProbeAddress: leader.GetDeskAddress()}
	err = Fetch(ctx, secret, target, &pb.ActivityRequest{}, func(reply *pb.Activity) bool {
		all = append(all, reply.GetWorkers()...)
		return true
	})
	return all, err
}
