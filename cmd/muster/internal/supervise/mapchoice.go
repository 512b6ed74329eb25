package supervise

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/muster/muster/cmd/muster/internal/batch"
	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/zk/store"
	"github.com/muster/muster/job"
)

const (
	// mapPrefix starts the IDs that a map makes up.
	mapPrefix = "map-"
	// maxCandidates bounds the jobs of a folder whose results are read, to choose the one to resume.
	maxCandidates = 8
)

// chooseInFolder returns the job that a map without --job means in its data folder. That is the one with its list, or
// with --resume the one that has most to keep, or else a new one.
func (m *mapper) chooseInFolder(ctx context.Context, s *supervisor) (id string, err error) {
	m.supervisor = s
	client, err := store.Connect(ctx, store.Config(s.cfg.Master.ZooKeeper))
	if err != nil {
		return "", err
	}
	defer client.Close()
	err = s.untilSignal(ctx, func(ctx context.Context) error {
		stored, err := taskJobs(ctx, client)
		if err == nil {
			id, err = m.chooseAmong(ctx, stored)
		}
		return err
	})
	return id, err
}

// taskJobs returns all that are stored, the newest first.
func taskJobs(ctx context.Context, client *store.Client) (jobs []*store.Job, err error) {
	ids, err := client.IDs(ctx)
	for _, id := range ids {
		// A job that cannot be opened is no concern of a map that does not mean it.
		if stored, err := client.Open(ctx, id); err == nil && jobstate.IsTaskJob(stored.Def.GetSpec()) {
			jobs = append(jobs, stored)
		}
	}
	slices.SortFunc(jobs, func(a, b *store.Job) int {
		return cmp.Compare(b.Def.GetCreatedUnixMicros(), a.Def.GetCreatedUnixMicros())
	})
	return jobs, err
}

func (m *mapper) chooseAmong(ctx context.Context, all []*store.Job) (string, error) {
	unnamed := slices.DeleteFunc(slices.Clone(all), func(j *store.Job) bool { return !strings.HasPrefix(j.Def.GetId(), mapPrefix) })
	if m.list.Streamed {
		if id, err := m.chooseForStream(ctx, all, unnamed); id != "" || err != nil {
			return id, err
		}
	}
	if m.Resume && len(all) > 0 {
		return m.chooseToResume(ctx, all, unnamed)
	}
	id := jobIDFor(m.list)
	plan, err := store.NewListPlan(id, job.Spec{}, m.list.Beginning)
	if err != nil {
		return "", err
	}
	// A job that was streamed, or has been resumed, is not named after the list that it has now.
	for _, stored := range unnamed {
		if def := stored.Def; def.GetId() == id || def.GetStreamed() || def.GetListVersion() > 0 {
			if same, err := plan.HasListOf(ctx, stored); same || err != nil {
				return def.GetId(), err
			}
		}
	}
	if len(unnamed) > 0 && !slices.ContainsFunc(all, func(j *store.Job) bool { return j.Def.GetId() == id }) && !m.RetryFailed {
		m.cfg.Log.Warnf("no job in %s has this list, so the new job %s runs every task; to run only what has not completed there, "+
			"add --resume", m.cfg.DataDir, id)
	}
	return id, nil
}

// chooseForStream returns the job that is waiting for the rest of its list, or a new one if there is none that the list could
// be meant for. Otherwise it reads the list to its end, and returns "".
func (m *mapper) chooseForStream(ctx context.Context, all, unnamed []*store.Job) (string, error) {
	mayBeMeant := len(all) > 0 && (m.Resume || m.RetryFailed)
	for _, stored := range unnamed {
		if !stored.Def.GetStreamed() || !slices.Equal(stored.Def.GetColumns(), m.list.Columns) {
			continue
		}
		if awaits, err := batch.AwaitsList(ctx, stored); awaits || err != nil {
			return stored.Def.GetId(), err
		}
		mayBeMeant = true
	}
	if !mayBeMeant {
		if len(unnamed) > 0 {
			m.cfg.Log.Warnf("a new job in %s runs every task; to run only what has not completed there, add --resume", m.cfg.DataDir)
		}
		return mapPrefix + store.RandomHex(6), nil
	}
	m.cfg.Log.Infof("%s may hold a job with this list, so the list is read to its end before anything runs", m.cfg.DataDir)
	return "", m.list.ReadRest(ctx)
}

// chooseToResume prefers the jobs that last ran this command, since a folder may serve several steps of a pipeline.
func (m *mapper) chooseToResume(ctx context.Context, all, unnamed []*store.Job) (string, error) {
	if len(all) == 1 {
		return all[0].Def.GetId(), nil
	}
	chosen, most, candidates := "", -1, 0
	for _, stored := range unnamed {
		commands, err := stored.Reader().Commands(ctx)
		if err != nil {
			return "", err
		}
		if commandHistory(commands).endsWithOther(m.commandHash()) {
			continue
		}
		resumption, _, err := stored.Reader().Match(ctx, m.list.Beginning)
		if err != nil {
			return "", err
		}
		if resumption.Kept > most {
			chosen, most = stored.Def.GetId(), resumption.Kept
		}
		if candidates++; candidates == maxCandidates {
			break
		}
	}
	if chosen != "" {
		return chosen, nil
	}
	var ids []string
	for _, stored := range all {
		ids = append(ids, stored.Def.GetId())
	}
	return "", fault.New(job.ErrInvalid, "which job of %s is to be resumed? Choose one with --job, the newest first: %s",
		m.cfg.DataDir, strings.Join(ids, ", "))
}

// jobIDFor derives an ID from a list, so that the same command finds its job in a data folder again.
func jobIDFor(list *batch.List) string {
	sum := sha256.New()
	for _, input := range list.Inputs() {
		sum.Write(input)
		sum.Write([]byte{0})
	}
	if list.Columns != nil {
		sum.Write(list.Hash)
	}
	return fmt.Sprintf("%s%x", mapPrefix, sum.Sum(nil)[:6])
}
