package supervise

import (
	"context"
	"errors"

	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/zk/store"
	"github.com/muster/muster/job"
)

// chooseJob returns the ID that was given, or else that of the unfinished job in the data folder, or else a new one.
func (s *supervisor) chooseJob(ctx context.Context) (string, error) {
	if s.cfg.Master.Job != "" {
		return s.cfg.Master.Job, nil
	}
	if s.cfg.DataDir != "" && s.cfg.chooseInFolder != nil {
		return s.cfg.chooseInFolder(ctx, s)
	}
	if s.cfg.DataDir != "" {
		if id, err := s.findUnfinishedJob(ctx); err != nil || id != "" {
			return id, err
		}
	}
	return s.verb + "-" + store.RandomHex(3), nil
}

// findUnfinishedJob returns "" if the data folder holds none, and refuses to choose among several.
func (s *supervisor) findUnfinishedJob(ctx context.Context) (id string, err error) {
	jobs, err := s.client.Jobs(ctx)
	if err != nil {
		return "", err
	}
	for _, stored := range jobs {
		if stored.State.Final() {
			continue
		}
		if id != "" {
			return "", fault.New(job.ErrInvalid, "%s holds the unfinished jobs %s and %s; choose one with --job",
				s.cfg.DataDir, id, stored.Job)
		}
		id = stored.Job
	}
	if id == "" && len(jobs) > 0 {
		s.cfg.Log.Infof("every job in %s has ended, be it only by a cancel; starting a new job", s.cfg.DataDir)
	}
	return id, nil
}

// explainConflict turns the store's refusal of a job that differs from the stored one into a *FolderConflictError, if
// the job is in a data folder. The store advises muster rm, without that folder. Other errors stay as they are.
func (s *supervisor) explainConflict(err error) error {
	if conflict, ok := errors.AsType[*jobstate.ConflictError](err); ok && s.cfg.DataDir != "" {
		return &FolderConflictError{Difference: conflict.Difference}
	}
	return err
}

// withStoredJob opens the job on a connection of its own, for what the public client does not offer.
func (s *supervisor) withStoredJob(ctx context.Context, use func(*store.Job) error) error {
	client, err := store.Connect(ctx, store.Config(s.cfg.Master.ZooKeeper))
	if err != nil {
		return err
	}
	defer client.Close()
	stored, err := client.Open(ctx, s.jobID)
	if err != nil {
		return err
	}
	return use(stored)
}
