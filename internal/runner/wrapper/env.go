package wrapper

import (
	"fmt"

	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/runner/member"
)

// groupVariables tells the command of a worker of a group its place, under Muster's names and torchrun's. Before
// the group has formed, placement is nil, and the command is placed among those of its own wrapper.
func groupVariables(def *pb.Job, view member.AttemptView, placement *pb.Placement, index, procs int) (env []string) {
	set := func(value any, names ...string) {
		for _, name := range names {
			env = append(env, fmt.Sprintf("%s=%v", name, value))
		}
	}
	grant, phase := view.Grant, view.Phase
	set(def.GetId(), "MUSTER_JOB", "TORCHELASTIC_RUN_ID")
	number := int(grant.GetWorker())
	ranks := jobstate.RanksOf(def.GetSpec(), phase.GetFormed())
	role := jobstate.RoleOf(def.GetSpec(), number)
	roleFirst, roleSize := ranks.Within(role)
	set(number, "MUSTER_WORKER")
	set(ranks.Of(number), "MUSTER_RANK", "RANK")
	set(ranks.Of(number)-roleFirst, "ROLE_RANK")
	set(grant.GetAttempt(), "MUSTER_ATTEMPT")
	set(grant.GetGeneration(), "MUSTER_GENERATION")
	set(ranks.Size(), "MUSTER_SIZE", "WORLD_SIZE")
	set(roleSize, "ROLE_WORLD_SIZE")
	set(role.Name, "MUSTER_ROLE", "ROLE_NAME")
	set(phase.GetCheckpoint(), "MUSTER_CHECKPOINT")
	set(phase.GetCheckpointSize(), "MUSTER_CHECKPOINT_SIZE")
	set(phase.GetRestarts(), "TORCHELASTIC_RESTART_COUNT")
	set(def.GetSpec().GetMaxRestarts(), "TORCHELASTIC_MAX_RESTARTS")
	// With True, every rank would expect an agent to host PyTorch's store.
	set("False", "TORCHELASTIC_USE_AGENT_STORE")
	if placement == nil {
		set(index, "LOCAL_RANK")
		set(procs, "LOCAL_WORLD_SIZE")
		return env
	}
	set(placement.GetLocalRank(), "LOCAL_RANK")
	set(placement.GetLocalSize(), "LOCAL_WORLD_SIZE")
	set(placement.GetGroupRank(), "GROUP_RANK")
	set(placement.GetGroupCount(), "GROUP_WORLD_SIZE")
	set(member.HostOf(phase.GetFormed().GetMasterHost()), "MASTER_ADDR")
	set(phase.GetFormed().GetMasterPort(), "MASTER_PORT")
	return env
}

// taskWorkerVariables tells the command of a task which worker runs it.
func taskWorkerVariables(jobID string, grant *pb.Grant) []string {
	return []string{
		"MUSTER_JOB=" + jobID,
		fmt.Sprint("MUSTER_WORKER=", grant.GetWorker()),
		fmt.Sprint("MUSTER_ATTEMPT=", grant.GetAttempt()),
	}
}
