package queue

import (
	"maps"
	"testing"

	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/job"
)

// A released scheduler knows only a ticket's labels, and places the job on any node that has them all.
func TestAnOlderSchedulerFindsNoNodeForAJobThatItWouldRunWrongly(t *testing.T) {
	rack := map[string]string{"rack": "7"}
	for name, def := range map[string]*pb.Job{
		"plain":      {Submission: &pb.Submission{Output: "/out"}, Spec: &pb.Spec{Tasks: &pb.TaskPolicy{Halt: "never"}}},
		"resources":  {Submission: &pb.Submission{Gpus: 1}},
		"dependency": {Submission: &pb.Submission{DependsOn: []string{"first:ok"}}},
		"time limit": {Submission: &pb.Submission{TimeLimitNanos: 1}},
		"devices":    {Submission: &pb.Submission{VisibleDevices: string(job.DevicesOfJob)}},
		"stream":     {Submission: &pb.Submission{}, Streamed: true},
		"halt":       {Submission: &pb.Submission{}, Spec: &pb.Spec{Tasks: &pb.TaskPolicy{Halt: "soon,fail=1"}}},
	} {
		def.Submission.Require = maps.Clone(rack)
		ticket := NewTicket(def)
		if anyNodeCanSuit := job.ValidateLabels(ticket.GetRequire()) == nil; anyNodeCanSuit != (name == "plain") {
			t.Errorf("%s: the ticket requires %q", name, ticket.GetRequire())
		}
		if !maps.Equal(def.GetSubmission().GetRequire(), rack) {
			t.Errorf("%s: the submission now requires %q", name, def.GetSubmission().GetRequire())
		}
		if !(&Node{Record: &pb.Node{Labels: rack}}).suits(ticket) || (&Node{}).suits(ticket) {
			t.Errorf("%s: this scheduler does not go by the job's own labels", name)
		}
	}
}
