package core

import (
	"slices"

	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/job"
)

// When a job is scaled, it keeps worker numbers in this order of preference, and the lowest among equals.
const (
	keepFixedRole = iota // only the last role changes its size
	keepFilled
	keepLost // gone for good under the policy ignore
	keepReserved
	keepVacant
	keepClosed
	numPreferences
)

// nextShape chooses the numbers that a job of a new size wants filled. Reserved holds those that claims wait for.
func nextShape(r *roster, reserved map[int]bool, size int) *pb.Shape {
	before := r.shape()
	wanted := make([]bool, max(before.Numbers, size))
	var byPreference [numPreferences][]int
	for number := range wanted {
		preference := preferenceOf(r, number, reserved[number])
		byPreference[preference] = append(byPreference[preference], number)
	}
	// Keeping a lost worker spares those that run a wait. If none runs, it would only take the place of one that can.
	if len(r.members) == 0 {
		byPreference[keepVacant] = append(byPreference[keepVacant], byPreference[keepLost]...)
		byPreference[keepLost] = nil
	}
	for _, number := range slices.Concat(byPreference[:]...)[:size] {
		wanted[number] = true
	}
	// A number that is wanted again counts as vacant, even if its last attempt completed or was given up on.
	reopened := func(number int) bool {
		w, status := r.workers[number], r.status(number)
		open := status == jobstate.Vacant || status == jobstate.Closed
		return wanted[number] && open && w != nil && job.WorkerState(w.GetState()) != job.WorkerStateStopped
	}
	return &pb.Shape{
		Version:    r.phase.GetShape().GetVersion() + 1,
		Numbers:    int64(len(wanted)),
		MinWorkers: int64(before.Min),
		MaxWorkers: int64(before.Max),
		Closed:     jobstate.NumbersWhere(len(wanted), func(number int) bool { return !wanted[number] }),
		Reopened:   jobstate.NumbersWhere(len(r.workers), reopened),
	}
}

func preferenceOf(r *roster, number int, reserved bool) int {
	status := jobstate.Closed
	if number < len(r.workers) {
		status = r.status(number)
	}
	switch {
	case !r.roleOf(number).Last():
		return keepFixedRole
	case status == jobstate.Out:
		return keepLost
	case status != jobstate.Vacant && status != jobstate.Closed:
		return keepFilled
	case reserved:
		return keepReserved
	case status == jobstate.Vacant:
		return keepVacant
	}
	return keepClosed
}
