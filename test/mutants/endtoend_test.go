package mutants

import "slices"

// endToEndRun starts the run of a mutant that a test in ./test must catch. The pattern of that test follows.
const endToEndRun = "./test -run "

// endToEnd holds the bugs that the checkers must catch on real processes, each with the test that shows it.
var endToEnd = []mutant{
	tellBeforeCommit.in("TestAWorkerHearsNothingOfACommitThatIsLost"),
	asSimulated("OneHistory").in("TestEventsPastTheRetentionAreAnError"),
	asSimulated("OneLeader").in("TestTheLastCommitOfAKilledLeaderIsRefusedIfItComesLate"),
	asSimulated("NothingIsMissed").in("TestANewMasterPublishesTheEndsFromBeforeItsOwn"),
	asSimulated("OneEnding").in("TestTheLastResultOfAKilledWrapperIsRefusedIfItComesLate"),
	markerHidesLiveness.in("TestTheLifecycleNeedsNoLink"),
	asSimulated("TrueAllJoined").in("TestACompletionAfterExpiryCountsForNothing"),
	noSubreaper.in("TestADaemonEndsWithTheCommandThatStartedIt"),
	asSimulated("NobodyPassesEarly").in("TestAnArrivalCountsForOneRoundThoughTheMasterLoadsAgain"),
	asSimulated("TrueCheckpoint").in("TestACheckpointIsOneThatAllHaveSaved"),
	asSimulated("NoTaskIsLost").in("TestTheTasksOfAFailedAttemptAreNotAdded"),
	asSimulated("OneResult").in("TestALostTaskRunsOnceMoreAsANewAttempt"),
	asSimulated("DoneStaysDone").in("TestALostTaskOfASpeculatingJobRunsOnceMore"),
	asSimulated("OneCommitter").in("TestACopyThatEndsFirstLosesToTheOneThatIsCommitting"),
	asSimulated("NoSlotBookedTwice").in("TestPauseFreesSlotsAndCancelWorksInEveryState"),
	asSimulated("NoStarvation").in("TestANewcomerCannotTakeTheSlotThatAWideJobWaitsFor"),
	asSimulated("NoNodeOverbooked").in("TestNoNodeGivesMoreThanItOffers"),
	asSimulated("ParentsEndFirst").in("TestAJobWaitsForThoseThatItDependsOn"),
	asSimulated("TimeLimitHolds").in("TestATimeLimitOutlastsTheScheduler"),
	asSimulated("BackfillEndsInTime").in("TestOnlyAJobThatEndsInTimeBorrowsKeptSlots"),
	asSimulated("HandBackKillsNothing").in("TestASweepHandsASlotBackAsATaskEnds"),
	asSimulated("NoNeedlessPreemption").in("TestPreemptionStopsOnlyAsManyTasksAsItMust"),
	asSimulated("LeastUseGoesFirst").in("TestFairSharesPrioritiesAndWhoAsked"),
	asSimulated("NoJobIsLost").in("TestHooksRunAtLeastOnceAndThenTheJobIsHistory"),
}

// tellBeforeCommit takes the place of the simulator's bug, which tells no phase. The real hub sends no event without one.
var tellBeforeCommit = mutant{
	checker: "StoredBeforeTold",
	bug:     "tell workers before the commit",
	file:    "jobmaster/internal/jobloop/loop.go",
	edits: []string{"	if out.Commit != nil {\n", `	if out.Commit != nil {
		early := core.News{Phase: out.Commit.Head.GetPhase(), Barriers: l.barriers, Events: out.Commit.Events}
		early.NoticesAfter = news.NoticesAfter
		l.audience.Tell(early)
`},
}

// markerHidesLiveness takes the place of the simulator's bug, which needs a race that real processes seldom run into.
var markerHidesLiveness = mutant{
	checker: "NoFalseAlarm",
	bug:     "an answer to a roll call hides its liveness node",
	file:    "internal/zk/store/attemptcache.go",
	edits:   []string{"attempt.alive = attempt.alive || !isMarker", "attempt.alive = !isMarker"},
}

var noSubreaper = mutant{
	checker: "NoOrphans",
	bug:     "the guardian adopts nobody",
	file:    "internal/runner/proctree/os_linux.go",
	edits:   []string{"PR_SET_CHILD_SUBREAPER, 1,", "PR_SET_CHILD_SUBREAPER, 0,"},
}

// asSimulated returns the first bug that the simulator has for a checker.
func asSimulated(checker string) mutant {
	return simulated[slices.IndexFunc(simulated, func(m mutant) bool { return m.checker == checker })]
}

// in returns the same bug for one test of ./test. Of a test that runs on both engines, one is enough.
func (m mutant) in(test string) mutant {
	m.run = endToEndRun + "^" + test + "$/embedded"
	return m
}
