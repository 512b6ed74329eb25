package bench

import "time"

// row is one comparison of docs/performance.md.
type row struct {
	// benchmark is the name of the benchmark that measures it, without "Benchmark".
	benchmark      string
	work, baseline string
	target         target
	// leavesOut says what the row does not measure, and whether its baseline is extrapolated.
	leavesOut string
}

// section is the rows of one table.
type section struct {
	title string
	rows  []row
}

const (
	noCommands   = "The workers are library workers in 10 processes, and start no command"
	noTraining   = "Python and PyTorch: the commands are a shell's"
	onlyCPU      = "Starting CUDA and NCCL, and loading a checkpoint or data: a small model trains on gloo"
	smallModel   = "A GPU, and a model of any size. Shared pages count once"
	overLoopback = "A slow network"
	stoppedHost  = "A host that dies or freezes, which takes the session timeout"
)

var sections = []section{
	{"Noticing and restarting", []row{
		{"KilledWrapperToEvent/median", "A killed wrapper to a subscriber's event", "Session expiry", timesAsFast(1500), stoppedHost},
		{"KilledWrapperToEvent/p99", "The same, at the 99th percentile", "Session expiry", timesAsFast(100), stoppedHost},
		{"KilledLeaderToElection", "A killed leader of 100 workers to the next election", "Session expiry", timesAsFast(400), stoppedHost},
		{"RunStartsEightCommands", "`muster run` until 8 commands have started", "torchrun", timesAsFast(20), noTraining},
		{
			"RestartOnOneNode", "One of 4 commands on one node killed, until all have started again", "`torchrun --standalone`",
			timesAsFast(5), noTraining,
		},
		{
			"RestartAllOfFour", "The same on 4 nodes, with one command each", "4 torchrun agents with a c10d rendezvous",
			timesAsFast(20), noTraining,
		},
		{
			"KilledRankToNextStep/preload", "One of 2 DDP ranks killed, to the next training step, with `--preload`",
			"torchrun, with a store prefix for each attempt", timesAsFast(10), onlyCPU,
		},
		{"KilledRankToNextStep/plain", "The same with no flag", "The same torchrun", timesAsFast(1), onlyCPU},
	}},
	{"Large jobs", []row{
		{"Join/alone", "Forming 10,000 workers, a session each", "Bare registration and a WebSocket each", atMostTimes(1.5), noCommands},
		{"Join/growth", "Forming 10,000, against a smaller job", "Forming 1,000", atMostTimes(12), noCommands},
		{"Join/shared", "Forming 10,000 workers, 8 to a session", "Bare registration, a session each", atMostTimes(0.5), noCommands},
		{"FailureReachesFiveThousand", "A failure reaching 5,000 workers", "A ZooKeeper watch each", timesAsFast(5), noCommands},
		{"RunningJob/kill", "1,000 of 10,000 workers killed, until all their events", "One killed", atMostTimes(100), noCommands},
		{
			"RunningJob/cold", "A new master of 10,000 workers, until it serves their status", "A pipelined read of 10,000 znodes",
			atMostTimes(1), "The workers' linking again, which takes 4 s more",
		},
		{"RunningJob/idle", "A master's memory for each of 10,000 idle workers", "", atMost(40), "The kernel's memory for sockets"},
		{"BarrierOfAThousand", "A barrier of 1,000", "Bare WebSockets", atMostTimes(2), "The 1,000 workers are in one process"},
	}},
	{"Tasks", []row{
		{"MapOfTrue/2000/xargs", "Durable `map` of 2,000 `true`", "`xargs -P`", timesAsFast(0.9), "xargs records nothing"},
		{"MapOfTrue/20000/xargs", "Durable `map` of 20,000 `true`", "`xargs -P`", timesAsFast(0.9), "xargs records nothing"},
		{
			"MapOfTrue/2000/parallel", "The `map` of 2,000, against GNU parallel", "`parallel --joblog`", timesAsFast(6),
			"parallel does not sync its log",
		},
		{
			"MapOfTrue/20000/parallel", "The `map` of 20,000, against GNU parallel", "`parallel --joblog`", timesAsFast(6),
			"The baseline is extrapolated from 2,000",
		},
		{
			"EmptyTasks/writes", "100,000 empty library tasks", "As many sequential ZooKeeper writes", timesAsFast(100),
			"The baseline is extrapolated from 2,000",
		},
		{"EmptyTasks/million", "1,000,000 of them", "100,000", atMostTimes(12), "The tasks have no output"},
		{"EmptyTasks/memory", "Their master's peak memory", "", atMost(512 * mebibyte), "ZooKeeper's memory"},
		{"LoadingASheet/time", "A sheet of 1,000,000 rows (80 MB) to its first result", "100,000 rows", atMostTimes(12), "The other tasks"},
		{"LoadingASheet/memory", "Its peak memory", "", atMost(512 * mebibyte), "The other tasks"},
	}},
	{"A cluster", []row{
		{"SubmitStartsEightCommands", "`muster submit` until 8 commands have started", "`muster run`", atMostTimes(2),
			"The cluster is idle"},
		{"RefillOfAFreedSlot", "A freed slot to its next command", "Submitting to an idle slot", atMostTimes(2), noTraining},
		{"DrainOfAQueue", "Draining a queue of 1,000 jobs", "100 jobs", atMostTimes(12), "There are only 8 slots"},
		{"ListingOfAQueue", "Listing 2,000 queued jobs, and then each alone", "200 jobs", atMostTimes(12), "Starting the binary"},
		{
			"PlansForAQueue", "The plans that drain 5,000 jobs, with 1,000 running on 500 nodes", "500 jobs", atMostTimes(12),
			"ZooKeeper and the agents",
		},
	}},
	{"The dashboard", []row{
		{"FirstPaint", "First paint of 10,000 workers", "10 workers", atMostTimes(3), "The browser's own start"},
		{"TabMemoryUnderChurn", "A tab's heap after 60,000 events", "After 20,000", atMostTimes(1.1), "Memory outside the JavaScript heap"},
		{
			"FailureNoticeWithViewers", "A failure reaching 10,000 workers, with 101 viewers", "No viewer", atMostTimes(1.2),
			"The viewers draw nothing",
		},
		{"TasksRoute/page", "A page of 50 among 1,000,000 tasks", "Among 10,000", atMostTimes(3),
			"A search or a sort, which reads every task"},
		{"TasksRoute/first", "The first six requests for those tasks, at once", "", within(10 * time.Second), "The tasks have no output"},
		{"TasksRoute/memory", "The dashboard's peak memory for them", "", atMost(512 * mebibyte), "The tasks have no output"},
		{"LossOfASource/noticed", "A lost server, leader or ZooKeeper to the banner, at worst", "", within(3 * time.Second), overLoopback},
		{"LossOfASource/back", "Its return to a live page, at worst", "", within(3 * time.Second), overLoopback},
	}},
	{"Overhead on a node", []row{
		{
			"WrapperMemory/resident", "A wrapper's resident memory, with its guardian", "torchrun's agent", atMostOneIn(12),
			"Shared pages count twice. Most of Muster's are those of its binary",
		},
		{
			"WrapperMemory/anonymous", "The part of it that each further wrapper on a node adds", "torchrun's agent", atMostOneIn(12),
			"The pages of programs and libraries, on both sides",
		},
		{"PreloadMemory/1", "The memory of a DDP job of 1 rank, with `--preload`", "No flag", atMostTimes(1.2), smallModel},
		{"PreloadMemory/4", "The same of 4 ranks", "No flag", atMostTimes(1), smallModel},
		{"ProgressFromPython/tight", "`muster.progress` in a tight loop", "Starting `muster progress`", timesAsFast(200),
			"The sending thread"},
		{"ProgressFromPython/paced", "The same after a step of 150 ms", "Starting `muster progress`", timesAsFast(200),
			"The sending thread"},
	}},
}
