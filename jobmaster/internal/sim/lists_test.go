package sim

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/model/journal"
	"github.com/muster/muster/internal/testkit/promise"
	"github.com/muster/muster/internal/testkit/rig"
	"github.com/muster/muster/internal/zk/session"
	"github.com/muster/muster/internal/zk/store"
	"github.com/muster/muster/job"
)

// feeder is the process that sends a streamed list. When it crashes, the user runs the same pipe again.
type feeder struct {
	actor
	*world
	// store is nil until it has asked to take over. Sent counts the inputs that it has handed to that.
	store *store.Feeder
	sent  int
	ended bool
}

func (w *world) addFeeder() {
	f := &feeder{world: w}
	f.actor = actor{name: "feeder", step: f.step, conn: w.newSession()}
	f.conn.beforeRequest = func() {
		if f.faultChance(0.02) {
			f.count("feeder crashes")
			f.kill()
			f.addFeeder()
		}
	}
	w.actors = append(w.actors, &f.actor)
}

func (f *feeder) step() {
	err := f.feed()
	switch {
	case errors.Is(err, store.ErrListUnwanted):
		f.exit()
	case err != nil && !f.gone:
		f.violate("NobodyGivesUp", "the feeder gave up: %v", err)
		f.exit()
	}
}

func (f *feeder) feed() error {
	if f.store == nil {
		f.store = f.job.On(f.conn).Feeder(fmt.Sprint("feeder ", f.conn.id))
		return f.store.TakeOver(ctx)
	}
	if ready, err := f.store.Ready(ctx); !ready {
		return err
	}
	if f.ended {
		f.count("streamed lists ended")
		f.exit()
		return nil
	}
	rest := f.history.Farm.Listed[f.sent:]
	part := store.Part{Inputs: rest[:min(len(rest), 1+f.rand.IntN(8))], Last: len(rest) == 0}
	f.sent += len(part.Inputs)
	f.ended = part.Last
	return f.store.Send(ctx, part)
}

// resume stops every process, if the job has not ended first, and returns the world in which the job has been resumed: with
// a list that is too short, and then with one that is reordered, extended and shortened.
func (w *world) resume() *world {
	if w.chance(0.5) {
		w.runCalmPhase()
		w.violations = []error{w.verdict()}
	} else if !w.ended() {
		w.count("unfinished jobs resumed")
	}
	for _, s := range slices.Clone(w.zk.sessions) {
		s.expire()
	}
	next := &world{
		rand:      w.rand,
		now:       w.now,
		trace:     w.trace,
		counts:    w.counts,
		intensity: 3,
		zk:        ensemble{tree: w.zk.tree, lastSession: w.zk.lastSession},
		def:       w.def,
		truth:     truth{lifeOf: map[string]*life{}, violations: w.violations},
	}
	next.history = promise.History{Size: w.history.Size, AllLives: true}
	tasks := &next.history.Farm
	tasks.Speculating = w.history.Farm.Speculating
	tasks.Earlier = readResults(next.openJob().Reader())
	tasks.Listed = append(slices.Clone(w.history.Farm.Listed), "new", "newer")
	w.rand.Shuffle(len(tasks.Listed), func(i, j int) { tasks.Listed[i], tasks.Listed[j] = tasks.Listed[j], tasks.Listed[i] })
	tasks.Listed = tasks.Listed[w.rand.IntN(2):]

	completed := func(input string) bool {
		return slices.ContainsFunc(tasks.Earlier, func(r job.TaskResult) bool {
			return r.Input == input && r.State == job.TaskStateCompleted
		})
	}
	next.replaceList(slices.DeleteFunc(slices.Clone(tasks.Listed), func(input string) bool { return completed(input) && w.chance(0.5) }))
	next.replaceList(tasks.Listed)
	return next
}

// openJob requires that there is a job, whatever has crashed.
func (w *world) openJob() *store.Job {
	return rig.Must(store.NewRoot(w.newSession(), "/m").Open(ctx, w.def.GetId()))
}

// replaceList is the user, who repeats a --resume until one has not crashed.
func (w *world) replaceList(inputs []string) {
	builder := journal.NewBuilder()
	for _, input := range inputs {
		rig.Must(0, builder.Add(job.Task{Input: input}))
	}
	list := rig.Must(builder.Finish(nil))
	for done := false; !done; {
		old, conn := w.openJob(), w.newSession()
		def := proto.CloneOf(old.Def)
		def.Uid = fmt.Sprintf("%016x", conn.id)
		def.Streamed = false
		crashesIn := w.rand.IntN(100)
		conn.beforeRequest = func() {
			if crashesIn--; crashesIn == 0 {
				w.count("crashes while resuming")
				conn.ended = session.ErrClosed
			}
		}
		w.faulty, w.depth = true, maxDepth // replies are lost, and nobody else takes a step
		_, resumption, err := store.NewRoot(conn, "/m").Replace(ctx, old.On(conn), def, list)
		w.faulty, w.depth = false, 0
		if done = err == nil; done {
			w.counts["results kept"] += resumption.Kept
		} else if conn.ended == nil {
			panic(err)
		}
		conn.expire()
	}
	w.job = w.openJob()
	w.def = w.job.Def
}

func (w *world) halted() bool { return strings.HasPrefix(w.head.GetPhase().GetMessage(), "halted") }

// checkHalt requires that no task is dealt once so many have failed as the job's rule allows, whichever master leads.
func (w *world) checkHalt() {
	if w.halted() {
		w.count("jobs halted")
	}
	var allowed int
	_, rule, _ := strings.Cut(w.spec().GetTasks().GetHalt(), ",")
	_, err := fmt.Sscanf(rule, "fail=%d", &allowed)
	if err != nil || slices.ContainsFunc(w.history.Log, func(e job.Event) bool { return e.Type == job.TasksRetried }) {
		return
	}
	for _, step := range w.history.Farm.Journal {
		if step.Kind == promise.Failed {
			allowed--
		}
		if step.Kind == promise.Dealt && allowed <= 0 {
			w.violate("HaltHolds", "task %d was dealt after the job should have halted", step.Task)
			return
		}
	}
}
