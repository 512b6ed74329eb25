package dashboard

import (
	"context"
	"errors"
	"maps"
	"os"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/muster/muster/internal/base/notify"
	"github.com/muster/muster/internal/report/explain"
	"github.com/muster/muster/job"
)

// A loss shows within checkInterval and answerTimeout together. The page takes 2.5 heartbeats without a frame for one.
const (
	heartbeatInterval = time.Second
	checkInterval     = 700 * time.Millisecond
	answerTimeout     = 1500 * time.Millisecond
)

// health says how far a frame can be believed, and has what changes with time alone.
type health struct {
	// Now is the server's time, so that the page need not trust its own clock.
	Now time.Time `json:"now"`
	// Warning is set while nobody leads, or the leader does not answer. Unled then means that nothing is being recorded.
	Warning string `json:"warning,omitempty"`
	Unled   bool   `json:"unled,omitempty"`
	// Standbys counts those that answer. Peers holds the addresses of all masters or schedulers, to which a page may move.
	Standbys int      `json:"standbys"`
	Peers    []string `json:"peers,omitempty"`
	// Silent holds the addresses of those that are on record and do not answer. On the front page it has the jobs' masters too.
	Silent []string `json:"silent,omitempty"`
	// Goodput and RunningSeconds are newer than those of the summary. GoodputText is what muster status says.
	Goodput        *job.Goodput `json:"goodput,omitempty"`
	GoodputText    string       `json:"goodput_text,omitempty"`
	RunningSeconds float64      `json:"running_seconds,omitempty"`
}

// checkup is what one look at ZooKeeper and at the leaders has found.
type checkup struct {
	// away means that ZooKeeper did not answer. The rest is then as it was before.
	away bool
	// scheduled means that schedulers have been looked for, and they are the leader and the standbys.
	scheduled bool
	leader    *job.Leader
	standbys  []string
	// reached has an entry for each address that has been probed.
	reached map[string]reach
}

// schedulerSource is the further method with which a Source names the schedulers.
type schedulerSource interface {
	Schedulers(ctx context.Context) (leader *job.Leader, standbys []string, err error)
}

func (c checkup) addresses() []string {
	if c.leader == nil {
		return c.standbys
	}
	return append([]string{c.leader.Address}, c.standbys...)
}

// keepChecking tells a stream how its sources are doing, until ctx ends. The ID is that of its job, or empty for all jobs.
func (a *api) keepChecking(ctx context.Context, s *stream, id string) {
	var last checkup
	for {
		var reached map[string]reach
		var probing sync.WaitGroup
		probing.Go(func() { reached = a.probeAll(last, s.state.Get().listing.masters()) })
		next, summary := a.checkStore(ctx, id, last)
		probing.Wait()
		if ctx.Err() != nil {
			return
		}
		next.reached = reached
		s.state.Update(func(state *streamState) {
			state.checkup = next
			if summary != nil {
				state.checked = summary
			}
			if state.n > 0 && !reflect.DeepEqual(next, last) {
				state.add(frame{})
			}
		})
		// New addresses are probed at once, and a read that has timed out has taken long enough.
		if !next.away && slices.Equal(next.addresses(), last.addresses()) {
			_ = notify.Pause(ctx, checkInterval) // an end of ctx shows in the next round
		}
		last = next
	}
}

// checkStore reads who leads. Any error but silence is left to the stream's own reading.
func (a *api) checkStore(ctx context.Context, id string, last checkup) (checkup, *job.Summary) {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	var next checkup
	var summary *job.Summary
	var err error
	schedulers, canName := a.source.(schedulerSource)
	if id != "" || !canName {
		summary = new(job.Summary)
		*summary, err = a.source.Summary(ctx, anyJob(id))
		next.leader, next.standbys = summary.Leader, summary.Standbys
	}
	if err == nil && canName && (id == "" || summary.Placement != nil) {
		next.leader, next.standbys, err = schedulers.Schedulers(ctx)
		next.scheduled = err == nil
	}
	if err != nil {
		last.away = errors.Is(ctx.Err(), context.DeadlineExceeded)
		return last, nil
	}
	return next, summary
}

// probeAll probes the leader and the standbys of a checkup, and some other leaders. A leader need not ask itself.
func (a *api) probeAll(c checkup, others []job.Leader) map[string]reach {
	processes := slices.Clone(others)
	for _, address := range c.standbys {
		processes = append(processes, job.Leader{Address: address})
	}
	if c.leader != nil {
		processes = append(processes, *c.leader)
	}
	host, _ := os.Hostname() // without one it asks
	found := make([]reach, len(processes))
	var probing sync.WaitGroup
	for i, process := range processes {
		if process.Host == host && process.PID == os.Getpid() {
			found[i] = answering
		} else {
			probing.Go(func() { found[i] = a.prober.reach(process) })
		}
	}
	probing.Wait()
	byAddress := map[string]reach{}
	for i, process := range processes {
		byAddress[process.Address] = found[i]
	}
	return byAddress
}

// judge works out the health of a job, or of the cluster if summary is nil. Checked is a later reading of the job, or nil.
func (c checkup) judge(store explain.Store, summary, checked *job.Summary, now time.Time) *health {
	h := &health{Now: now}
	needsLeader := c.scheduled
	if summary != nil && !c.scheduled {
		// The summary has the masters as they are now.
		c.leader, c.standbys = summary.Leader, summary.Standbys
		needsLeader = summary.Placement == nil
	}
	h.Peers = c.addresses()
	for _, address := range slices.Sorted(maps.Keys(c.reached)) {
		if c.reached[address] == silent {
			h.Silent = append(h.Silent, address)
		}
	}
	for _, address := range c.standbys {
		if c.reached[address] == answering {
			h.Standbys++
		}
	}
	ended := summary != nil && summary.State.Final()
	if needsLeader && !ended && (c.leader == nil || c.reached[c.leader.Address] == silent) {
		h.Unled = true
		h.Warning = store.Unled(summary, c.leader)
	}
	if summary == nil {
		return h
	}
	if checked == nil || ended || checked.UID != summary.UID || checked.Seq < summary.Seq {
		checked = summary
	}
	h.RunningSeconds = checked.RunningSeconds
	if h.Goodput = checked.Goodput; h.Goodput != nil {
		h.GoodputText = explain.Goodput(*checked)
	}
	return h
}
