package sim

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/testkit/promise"
	"github.com/muster/muster/internal/testkit/rig"
	"github.com/muster/muster/internal/zk/session"
	"github.com/muster/muster/internal/zk/store"
	"github.com/muster/muster/internal/zk/tree"
	"github.com/muster/muster/job"
)

var (
	ctx   = context.Background()
	quiet = rig.Quiet()
)

const (
	// faultSteps is the length of the fault phase, not counting the steps that interrupt others.
	faultSteps = 400
	// calmRounds is how many steps each actor gets, a second apart, for the job to end.
	calmRounds = 400
	// maxDepth is how many steps may be interrupted at once.
	maxDepth = 3
	// maxGrowth is how far above its first size a job is scaled.
	maxGrowth      = 2
	sessionTimeout = 10 * time.Second
)

// world is one run: a job, ZooKeeper, the actors, and the record of what has happened.
type world struct {
	rand *rand.Rand
	now  time.Time
	// faulty is set during the fault phase.
	faulty bool
	// intensity scales all faults, and failureRate is how often commands fail.
	intensity, failureRate float64
	// usesBarriers means that every worker can link, and must pass barriers to complete.
	usesBarriers bool
	// willResume means that the job is resumed with another list afterwards, for which its tasks must spawn none.
	willResume bool
	// depth counts the steps that are under way.
	depth int
	trace func(format string, args ...any)
	// counts holds how often each notable thing has happened.
	counts map[string]int

	zk  ensemble
	def *pb.Job
	// job is the operator's handle.
	job *store.Job
	// cluster is nil unless the job is submitted to one.
	cluster *cluster

	// actors holds all that may still take a step.
	actors []*actor
	// masters and processes hold all that there have been, the oldest first.
	masters   []*master
	processes []*process

	truth
}

// actor is anything that takes steps. A step may be interrupted at any ZooKeeper request by the steps of others.
type actor struct {
	name string
	step func()
	conn *zkSession
	// busy means that a step is under way, and gone that there will be no more.
	busy, gone bool
}

// kill ends the actor, and leaves its session to expire.
func (a *actor) kill() {
	a.conn.trace("%s is killed", a.name)
	a.gone = true
	a.conn.ended = session.ErrClosed
}

// exit ends the actor and its session.
func (a *actor) exit() {
	a.gone = true
	a.conn.expire()
}

// newWorld creates a job with a spec that it draws, and no actors.
func newWorld(seed uint64, drawSpec func(*rand.Rand) job.Spec, submitted bool) *world {
	w := &world{
		rand:   rand.New(rand.NewPCG(seed, 0)),
		now:    time.Unix(1e9, 0),
		trace:  func(string, ...any) {},
		counts: map[string]int{},
		zk:     ensemble{tree: tree.New()},
		truth:  truth{lifeOf: map[string]*life{}},
	}
	spec := drawSpec(w.rand)
	w.def = store.Define("sim", spec, w.now)
	w.def.Uid = "0123456789abcdef"
	w.def.Buckets = max(w.def.GetBuckets(), 1+w.rand.Int64N(3))
	w.history = promise.History{Size: int(w.spec().GetWorkers()), MinSize: int(w.spec().GetMinWorkers()), AllLives: true}
	if w.anyRoleHas(job.Ignore) {
		w.history.Policy = job.Ignore
	}
	root := store.NewRoot(w.newSession(), "/m")
	rig.Must(0, root.Prepare(ctx))
	if submitted {
		w.createCluster(root, spec.Tasks != (job.TaskPolicy{}))
	}
	if spec.Tasks != (job.TaskPolicy{}) {
		w.job = w.createTaskJob(root, spec)
	} else {
		w.job = rig.Must(root.Create(ctx, w.def))
	}
	return w
}

func (w *world) spec() *pb.Spec   { return w.def.GetSpec() }
func (w *world) isTaskJob() bool  { return jobstate.IsTaskJob(w.spec()) }
func (w *world) ended() bool      { return job.State(w.head.GetPhase().GetState()).Final() }
func (w *world) clock() time.Time { return w.now }

func (w *world) anyRoleHas(policies ...job.Policy) bool {
	return slices.ContainsFunc(jobstate.Roles(w.spec()), func(r jobstate.Role) bool { return slices.Contains(policies, r.Policy) })
}

func (w *world) chance(p float64) bool { return w.rand.Float64() < p }

// faultChance is chance, scaled by the run's intensity. It is false in the calm phase.
func (w *world) faultChance(p float64) bool { return w.faulty && w.chance(p*w.intensity) }

// isDue reports whether a deadline has come. Zero is none.
func (w *world) isDue(deadline time.Time) bool { return !deadline.IsZero() && !w.now.Before(deadline) }

func (w *world) count(what string) { w.counts[what]++ }

// oneOf draws one of the values. Repeat a value to make it likelier.
func oneOf[T any](r *rand.Rand, values ...T) T { return values[r.IntN(len(values))] }

// oneOfNewest draws one of the last n elements, which are the likeliest to be alive.
func oneOfNewest[T any](r *rand.Rand, all []T, n int) T { return oneOf(r, all[max(len(all)-n, 0):]...) }

// runFaultPhase starts the actors, and lets them take steps in any order while things go wrong.
func (w *world) runFaultPhase() {
	w.faulty = true
	w.intensity = oneOf(w.rand, 0.3, 1, 3)
	w.failureRate = oneOf(w.rand, 0, 0.02, 0.1)
	w.usesBarriers = w.chance(0.5) || w.isTaskJob()
	w.zk.setLagging(w.chance(0.75))
	w.addMaster()
	w.addReader()
	if w.history.Farm.Streamed {
		w.addFeeder()
	}
	steps := faultSteps
	if w.cluster != nil {
		steps *= 3 // it has more actors to share them
		w.cluster.replaceTheLost()
	} else {
		for number := range w.history.Size {
			w.addProcess(oneOf(w.rand, anyNumber, number))
		}
	}
	for step := 0; step < steps && !w.ended(); step++ {
		w.runSteps(1)
	}
	w.faulty = false
	w.zk.setLagging(false)
}

// runCalmPhase gives all actors their steps in turn, with no faults, until the job has ended.
func (w *world) runCalmPhase() {
	w.trace("the calm phase begins")
	if w.isTaskJob() && w.cluster == nil {
		_ = w.job.Operator().Request(ctx, &pb.Request{Kind: &pb.Request_Pause{Pause: false}})
	}
	for round := range calmRounds {
		if w.ended() && (w.cluster == nil || w.cluster.isIdle(round)) {
			break
		}
		if w.cluster != nil {
			w.cluster.operateCalmly(round)
		}
		for len(w.zk.late) > 0 {
			w.zk.landLateCommit()
		}
		w.expireTheDead(1)
		w.replaceTheLost(1)
		w.runEachActor()
		w.now = w.now.Add(time.Second)
	}
	w.runEachActor()
}

// interleave may let others take steps in the middle of the caller's.
func (w *world) interleave() {
	if w.faulty && w.depth < maxDepth && w.chance(0.1) {
		w.runSteps(1 + w.rand.IntN(2))
	}
}

// runSteps draws n steps, of actors or of the world itself.
func (w *world) runSteps(n int) {
	w.depth++
	defer func() { w.depth-- }()
	for range n {
		w.dropGoneActors()
		switch {
		case w.chance(0.15):
			w.disturb()
		case w.chance(0.35):
			w.run(&oneOfNewest(w.rand, w.masters, 3).actor)
		case len(w.actors) > 0:
			w.run(oneOf(w.rand, w.actors...))
		}
	}
}

func (w *world) runEachActor() {
	w.dropGoneActors()
	for _, a := range slices.Clone(w.actors) {
		w.run(a)
	}
}

func (w *world) dropGoneActors() {
	w.actors = slices.DeleteFunc(w.actors, func(a *actor) bool { return a.gone })
}

func (w *world) run(a *actor) {
	if !a.busy && !a.gone {
		a.busy = true
		a.step()
		a.busy = false
	}
}
