package store

import (
	"testing"

	"github.com/muster/muster/internal/model/journal"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/testkit/rig"
	"github.com/muster/muster/job"
)

func TestWhatAnOldSchedulerWouldIgnoreIsRefused(t *testing.T) {
	onBoth(t, func(s *scene) {
		client := rig.Must(Connect(s.ctx, Config{Servers: s.address, Root: "/" + RandomHex(4)}))
		defer client.Close()
		rig.Must(client.ProvideCluster(s.ctx))
		rules, released := client.clusterChild(rulesName), &pb.Rules{MaxJobs: 10}
		if persist(s.ctx, client.conn, set(rules, released)) != nil {
			rig.OK(s, persist(s.ctx, client.conn, create(rules, released)))
		}
		prepare := func(plan Plan, devices job.DeviceScope) error {
			submission := job.Submission{Command: []string{"true"}, VisibleDevices: devices}
			return client.prepareFor(s.ctx, rig.Must(plan.Submitted(submission, false)).define(), 1)
		}
		group := rig.Must(NewPlan("new", job.Spec{Workers: 1}, nil))
		halting := rig.Must(NewPlan("new", job.Spec{Tasks: job.TaskPolicy{Halt: "now,fail=1"}}, []job.Task{}))
		streamed := rig.Must(NewListPlan("new", job.Spec{}, journal.Streamed(nil)))
		rig.OK(s, prepare(group, ""))
		s.is(prepare(group, job.DevicesOfJob), job.ErrInvalid)
		s.is(prepare(halting, ""), job.ErrInvalid)
		s.is(prepare(streamed, ""), job.ErrInvalid)
	})
}
