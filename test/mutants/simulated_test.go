package mutants

// simulated holds the bugs that the simulator must catch.
var simulated = []mutant{
	{"StoredBeforeTold", "publish before commit", "jobmaster/internal/jobloop/loop.go", simulation, []string{
		"	if out.Commit != nil {\n",
		"	if out.Commit != nil {\n		l.audience.Tell(core.News{Events: out.Commit.Events})\n",
	}},
	{"OneHistory", "resume silently at the nearest event", "internal/zk/store/log.go", simulation, []string{
		"seq == after+int64(len(events))+1 &&",
		"seq > after &&",
	}},
	{"OneLeader", "no epoch check", "internal/zk/store/lease.go", simulation, []string{
		"epochPath()), l.version)",
		"epochPath()), session.AnyVersion)",
	}},
	{"NothingIsMissed", "skip ended records on load", "jobmaster/internal/core/core.go", simulation, []string{
		"		c.endings[attempt.Token] = endingOf(attempt)\n",
		"		if !c.fresh {\n			c.endings[attempt.Token] = endingOf(attempt)\n		}\n",
	}},
	{"OneEnding", "a verdict leaves the liveness node", "internal/zk/store/leader.go", simulation, []string{
		"range c.Fenced {",
		"range c.Fenced[:0] {",
	}},
	{"NoFalseAlarm", "list liveness nodes before records", "internal/zk/store/attemptcache.go", simulation, []string{
		"	records, err := c.list(ctx, recordsDir, withRecords)\n",
		"	alive, _ := c.list(ctx, aliveDir, dirty)\n	records, err := c.list(ctx, recordsDir, withRecords)\n",
		"	alive, err := c.list(ctx, aliveDir, dirty)\n",
		"	if len(alive) != len(dirty) {\n		return nil\n	}\n",
	}},
	{"TrueAllJoined", "a failed worker still counts", "internal/model/jobstate/status.go", simulation, []string{
		"		if ignoring {\n			return Out\n		}\n",
		"		return Done\n",
	}},
	{"NobodyPassesEarly", "a repeated arrival counts for the next round", "internal/model/barrier/keeper.go", simulation, []string{
		"r.GetNumber() > heard &&",
		"r.GetNumber() < 0 &&",
	}},
	{"TrueCheckpoint", "any member's checkpoint will do", "jobmaster/internal/core/checkpoint.go", simulation, []string{
		"!slices.Contains(more, n)",
		"len(more) == 0",
	}},
	{"NoTaskIsLost", "a run that fails spawns its tasks too", "internal/model/journal/apply.go", simulation, []string{
		"		t.Failures++\n",
		"		t.Failures++\n		for _, from := range staged {\n			s.adopt(from)\n		}\n",
	}},
	{"OneResult", "the attempt of a lost run is used again", "internal/model/journal/apply.go", simulation, []string{
		"		t.Losses++\n",
		"		t.Losses++\n		t.Attempts--\n",
	}},
	{"DoneStaysDone", "a result that follows a loss is dropped", "jobmaster/internal/dispatch/outcome.go", simulation, []string{
		"	case run.Void:\n",
		"	case run.Void, task.Losses == 1 && run.Attempt == 2:\n",
	}},
	{"NoTaskIsLost", "a job ends while its list is still arriving", "jobmaster/internal/dispatch/dispatcher.go", simulation, []string{
		`done := tasks.Feeder == "" && `,
		"done := ",
	}},
	{"NoTaskIsLost", "a feeder that takes over sends all again", "internal/zk/store/feeder.go", simulation, []string{
		"if !f.known.Take(input) {",
		"if true {",
	}},
	{"OneResult", "a resumed job counts attempts afresh", "internal/model/journal/resume.go", simulation, []string{
		"		return match.attempts\n",
		"		return 0\n",
	}},
	{"DoneStaysDone", "a shortened list forgets results", "internal/model/journal/resume.go", simulation, []string{
		"	r.shelve(yield)\n",
		"",
	}},
	{"HaltHolds", "tasks are dealt while the last ones end", "jobmaster/internal/dispatch/deal.go", simulation, []string{
		"	if d.halting() {\n		return\n	}\n",
		"",
	}},
	{"OneCommitter", "a permit leaves the other copy in the race", "internal/model/journal/apply.go", simulation, []string{
		"	s.void(run.Task, run)\n	run.Permitted = true\n	s.live[run.Task] = []*Run{run}\n",
		"	run.Permitted = true\n",
	}},
	{"NoSlotBookedTwice", "the slots of a job that is stopping count as free", "internal/model/queue/slots.go", simulation, []string{
		"			p.coming.add(b.GetNode(), held)\n",
		"			p.coming.add(b.GetNode(), held)\n" +
			"			if !e.running() {\n				p.free.add(b.GetNode(), held)\n			}\n",
	}},
	{"NoStarvation", "backfill keeps nothing for the first in line", "internal/model/queue/admission.go", simulation, []string{
		"		if keep {\n",
		"		if keep && passers == nil {\n",
	}},
	{"NoNodeOverbooked", "a running job holds only its slots", "internal/model/queue/slots.go", simulation, []string{
		"p.free.subtract(b.GetNode(), held)",
		"p.free.subtract(b.GetNode(), amount{slots: held[slots]})",
	}},
	{"ParentsEndFirst", "a parent counts as completed once it runs", "internal/model/queue/parents.go", simulation, []string{
		"	case j.Head == nil:\n",
		"	case j.state() == job.Running:\n		return string(job.Completed)\n	case j.Head == nil:\n",
	}},
	{"TimeLimitHolds", "a new master starts the clock afresh", "jobmaster/internal/core/core.go", simulation, []string{
		"		c.head.Epoch = c.epoch\n",
		"		c.head.Epoch = c.epoch\n		if c.head.GetClock() != nil {\n			c.head.Clock.SinceUnixMicros = 0\n		}\n",
	}},
	{"BackfillEndsInTime", "any limit is short enough", "internal/model/queue/backfill.go", simulation, []string{
		"!end.After(p.keptUntil[n.Name])",
		"!p.keptUntil[n.Name].IsZero()",
	}},
	{"HandBackKillsNothing", "a busy worker is sent away too", "jobmaster/internal/core/handback.go", simulation, []string{
		"surplus > 0 && m.dispatcher.Idle(number)",
		"surplus > 0",
	}},
	{"NoNeedlessPreemption", "a task job is pre-empted as a whole", "internal/model/queue/preempt.go", simulation, []string{
		"if len(spared) > 0 {",
		"if len(spared) < 0 {",
	}},
	{"LeastUseGoesFirst", "the line goes by age alone", "internal/model/queue/line.go", simulation, []string{
		"byUse, compareInLine(a, b))",
		"compareInLine(a, b), byUse)",
	}},
	{"NoJobIsLost", "a hook counts as done once it is booked", "internal/model/queue/ending.go", simulation, []string{
		"	p.book(e, n, &pb.Booking{Hook: hook.GetName()})\n",
		"	p.book(e, n, &pb.Booking{Hook: hook.GetName()})\n" +
			"	for _, h := range e.Ticket.GetHooks() {\n		h.Done = h.GetDone() || h.GetName() == hook.GetName()\n	}\n",
	}},
}
