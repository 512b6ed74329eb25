package mutants

const (
	memberState = "internal/runner/member/memberstate/"
	hubState    = "jobmaster/internal/hub/hubstate/"
	memberReads = "internal/runner/member/reads.go"

	beforeTheHubKnows = "./jobmaster/internal/sim -run TestAWorkerThatLinksBeforeTheHubHasItsGrantIsHeard"
)

// linked holds the bugs that the simulator catches only because it runs the real decisions of a worker and of the
// hub, and serves reads from followers that lag. Some are caught by rules of the simulator's own.
var linked = []mutant{
	// Lagging followers.
	{"TrueRoster", "a roster is read without a Sync", memberReads, simulation, []string{
		"	if err := r.reader.Sync(ctx); err != nil {\n		return nil, nil, err\n	}\n", "",
	}},
	{"NoNoticeIsMissed", "notices are read from the log without a Sync", memberReads, simulation, []string{
		"		if err := r.reader.Sync(ctx); err != nil {\n			yield(nil, err)\n			return\n		}\n", "",
	}},
	{"ReduceComesLast", "a reduce step reads without a Sync", memberReads, simulation, []string{
		"		if err := r.reader.Sync(ctx); err != nil {\n			yield(job.TaskResult{}, err)\n			return\n		}\n", "",
	}},
	{"OneHistory", "a load does not renew the lease", "internal/zk/store/lease.go", simulation, []string{
		"err := l.election.conn.Multi(ctx, rewrite); !lostRace(err)", "_ = rewrite; true",
		"node.Version + 1", "node.Version",
	}},

	// A worker.
	{"OneResult", "a run that a new link repeats starts again", memberState + "taskqueue.go", simulation, []string{
		"dealt.GetNumber() <= q.lastRun", "dealt.GetNumber() < 0",
	}},
	{"TrueCheckpoint", "checkpoints carry over into the next generation", memberState + "checkpoints.go", simulation, []string{
		"= generation\n		saving.Saved = nil\n", "= generation\n",
	}},
	{"NoFalseAlarm", "the watchdog runs on at a barrier", memberState + "watchdog.go", simulation, []string{
		"		w.progress.since = w.progress.since.Add(now.Sub(w.pausedAt))\n", "",
	}},
	{"NeverGoesBack", "an older phase replaces a newer one", memberState + "jobview.go", simulation, []string{
		"phase.GetRevision() > v.Phase.GetRevision()", "phase != nil",
	}},
	{"Converges", "a grant is looked for only once", memberState + "fallback.go", simulation, []string{
		"{ f.grantRead = false }", "{}",
	}},
	{"NoStatusIsLost", "a status is sent before the hub knows the attempt", memberState + "reporter.go", beforeTheHubKnows, []string{
		"if carried == nil || view.Grant == nil",
		"r.Hear([]*pb.Order{{Token: token}})\nif carried = r.sent[token]; view.Grant == nil",
	}},

	// The hub.
	{"NoFalseAlarm", "a probe that was stopped still proves a death", hubState + "evidence.go", simulation, []string{
		"probe.AwaitDeath && probe == p.probe", "probe.AwaitDeath",
	}},
	{"NoStatusIsLost", "a status without arrivals withdraws them", hubState + "evidence.go", simulation, []string{
		"	status.Arrivals = cmp.Or(status.GetArrivals(), before.GetArrivals())\n", "",
	}},
	{"Converges", "a new link is not sent the assignments", hubState + "link.go", simulation, []string{
		"unsentAssignments: maps.Clone(p.attempts)", "unsentAssignments: map[string]*attempt{}",
	}},
	{"NoNoticeIsMissed", "an update hides a gap in the notices", hubState + "link.go", simulation, []string{
		"update.NoticesAfter, _, update.Notices = s.notices.Since(l.noticeSeq)", "_, _, update.Notices = s.notices.Since(l.noticeSeq)",
	}},
}
