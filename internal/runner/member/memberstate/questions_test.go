package memberstate

import (
	"testing"

	"github.com/muster/muster/internal/pb"
)

func TestAProgramAnswersOnlyStackCallsThatCameAfterItsStart(t *testing.T) {
	during := func(call int64) Inputs {
		return Inputs{Job: JobView{Phase: &pb.Phase{StackCall: &pb.StackCall{Number: call, StopsAll: true}}}}
	}
	view := AttemptView{Grant: &pb.Grant{}}
	view.Update(&pb.Claim{}, during(1))
	view.BeginExaminations(true)
	view.Update(&pb.Claim{}, during(1))
	if view.NeedsStack() {
		t.Error("a program would be held for a hang from before its start")
	}
	view.Update(&pb.Claim{}, during(2))
	if !view.NeedsStack() {
		t.Error("a later call is not answered")
	}
}
