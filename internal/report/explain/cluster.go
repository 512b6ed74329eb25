package explain

import (
	"cmp"
	"fmt"

	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/job"
)

// holdsNoSlots reports whether a submitted job is queued or paused, and so needs no master.
func holdsNoSlots(s job.Snapshot) bool {
	return s.Placement != nil && (s.State == job.Queued || s.State == job.Paused)
}

// givingUpSlots reports whether a submitted job is back in line, or is to be paused, before its workers have stopped.
func givingUpSlots(s job.Snapshot) bool {
	p := s.Placement
	return p != nil && (p.Position > 0 || p.Pausing) && s.Leader != nil && (s.State == job.Running || s.State == job.Forming)
}

// whyNoSlots continues a sentence with what a submitted job's scale-out waits for.
func whyNoSlots(s job.Snapshot) string {
	if s.Placement == nil || s.Placement.Waiting == "" {
		return ""
	}
	return ": " + s.Placement.Waiting
}

// inCluster describes a submitted job that holds no slots, or is giving them up.
func inCluster(s job.Snapshot, stopping []job.Worker) string {
	p := s.Placement
	switch {
	case s.State == job.Paused:
		return "Paused, and holding no slots; go on with: muster resume --job " + s.Job
	case p.Pausing && len(stopping) > 0:
		return "Pausing, and waiting for " + name(stopping) + " to stop"
	case p.Pausing:
		return "Pausing" + untilSaved(s)
	case s.CheckpointWanted > 0:
		return fmt.Sprintf("Waiting for checkpoint %d to be saved, as %s", s.CheckpointWanted, p.Waiting)
	case len(stopping) > 0:
		return fmt.Sprintf("Waiting for %s to stop, as %s", name(stopping), p.Waiting)
	case p.Position > 0:
		return fmt.Sprintf("Number %d in line: %s", p.Position, p.Waiting)
	}
	return "Queued: " + cmp.Or(p.Waiting, "it is about to start")
}

// clusterNotes tells of a submitted job's scratch folders and hooks.
func clusterNotes(s job.Snapshot) (notes []string) {
	p := s.Placement
	if p == nil {
		return nil
	}
	if note := scratchNote(s.Workers); note != "" {
		notes = append(notes, note)
	}
	for _, hook := range p.Hooks {
		if hook.Trouble != "" {
			notes = append(notes, fmt.Sprintf("Its %s command has failed: %s.", hook.Name, hook.Trouble))
		}
	}
	if s.State.Final() && p.Waiting != "" {
		notes = append(notes, "It is not yet in the history: "+p.Waiting+".")
	}
	return notes
}

// scratchNote names the workers whose nodes lack the job's folder, or returns "".
func scratchNote(workers []job.Worker) string {
	var affected []job.Worker
	for _, w := range workers {
		if w.Metadata[text.MissingDirKey] != "" {
			affected = append(affected, w)
		}
	}
	if len(affected) == 0 {
		return ""
	}
	return fmt.Sprintf("The folder %s was missing for %s, so commands started in a scratch folder that is deleted when the job ends; "+
		"--require-dir forbids that.", affected[0].Metadata[text.MissingDirKey], name(affected))
}
