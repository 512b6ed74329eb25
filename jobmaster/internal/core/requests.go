package core

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/job"
)

// maxDrains bounds the drains that are under way, since every worker is told of them. More wait their turn. It is as many
// workers as one wrapper may have.
const maxDrains = 1024

// HasRequest reports whether a request has been observed and not yet served.
func (c *Core) HasRequest(name string) bool {
	_, known := c.requests[name]
	return known
}

// serveRequests serves the queued requests in ZooKeeper's order, and deletes each in the same commit.
func (c *Core) serveRequests() {
	requests := slices.SortedFunc(maps.Values(c.requests), func(a, b jobstate.Request) int { return cmp.Compare(a.Zxid, b.Zxid) })
	for _, request := range requests {
		if c.full() {
			return
		}
		c.asker = request.GetBy()
		served := c.serve(request)
		c.asker = ""
		if served {
			delete(c.requests, request.Name)
			c.commit.Served = append(c.commit.Served, request.Name)
			c.bytes += opBytes
		}
	}
}

// serve carries out or refuses one request. It returns false if the request must wait.
func (c *Core) serve(request jobstate.Request) bool {
	switch kind := request.GetKind().(type) {
	case nil:
		c.warn("dropping a request that this master cannot read: " + text.Head(request.Name, job.MaxNameBytes))
	case *pb.Request_Drain:
		return c.requestDrain(kind.Drain)
	case *pb.Request_Emit:
		c.emit(job.Custom, &pb.Event{
			Worker:     new(kind.Emit.GetWorker()),
			Attempt:    kind.Emit.GetAttempt(),
			Host:       text.Head(kind.Emit.GetHost(), job.MaxNameBytes),
			Generation: kind.Emit.GetGeneration(),
			Name:       text.Head(kind.Emit.GetName(), job.MaxNameBytes),
			Message:    kind.Emit.GetMessage(),
		})
	case *pb.Request_HealthCheckFailed:
		c.emit(job.HealthCheckFailed, &pb.Event{
			Host:       text.Head(kind.HealthCheckFailed.GetHost(), maxHostBytes),
			Pid:        kind.HealthCheckFailed.GetPid(),
			Message:    kind.HealthCheckFailed.GetMessage(),
			StderrTail: text.Tail(kind.HealthCheckFailed.GetStderrTail(), job.MaxStderrBytes),
		})
	default:
		return c.mode.serve(request.Request)
	}
	return true
}

// requestDrain notes a drain, which the mode then carries out, for the worker and the rest of its unit. It is dropped
// if its worker has been replaced since.
func (c *Core) requestDrain(drain *pb.Drain) (served bool) {
	if len(c.head.GetDraining())+len(c.phase.GetDrained()) >= maxDrains {
		return false
	}
	number := drain.GetWorker()
	if number < 0 || number >= int64(len(c.roster.workers)) || c.stoppingOrEnded() {
		return true
	}
	named := c.roster.workers[number]
	isNamed := func(d *pb.Drain) bool { return d.GetWorker() == number && d.GetProcess() == drain.GetProcess() }
	if named == nil || processOf(named) != drain.GetProcess() ||
		inUnit(named.GetClaim()) && slices.ContainsFunc(c.head.GetDraining(), isNamed) {
		return true
	}
	reason := text.Head(drain.GetReason(), maxWordBytes)
	for _, each := range c.roster.unitOf(int(number)) {
		w := c.roster.workers[each]
		c.emit(job.DrainRequested, &pb.Event{
			Worker:  new(int64(each)),
			Attempt: w.GetGrant().GetAttempt(),
			Host:    hostOf(w),
			Pid:     jobstate.PID(w),
			Message: reason,
		})
		c.head.Draining = append(c.head.Draining, &pb.Drain{Worker: int64(each), Process: drain.GetProcess(), Reason: reason})
	}
	return true
}

// refuseScale publishes why the job cannot be scaled as asked, if it cannot.
func (r *record) refuseScale(scale *pb.Scale) (refused bool) {
	problem := jobstate.ScaleProblem(r.def, r.phase, scale)
	if problem != "" {
		r.emit(job.ScaleRolledBack, &pb.Event{Size: int64(r.shape().Size()), Message: problem})
	}
	return problem != ""
}

// refuseCheckpoint publishes that a request for a checkpoint has found no running generation.
func (r *record) refuseCheckpoint(save *pb.Save) {
	message := fmt.Sprintf("generation %d ended before its workers could be asked", save.GetGeneration())
	r.emit(job.CheckpointFailed, &pb.Event{Message: message})
}
