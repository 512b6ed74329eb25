package dispatch

import (
	"cmp"

	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/internal/model/journal"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/job"
)

// Feed takes in the next part of a list that arrives while the job runs. It drops a part that is not the next from
// the feeder which took over last, as that of a feeder that has crashed may be. A part that is past a limit ends the list.
func (d *Dispatcher) Feed(part *pb.Batch) {
	feed := part.GetFeed()
	isNext := feed.GetFeeder() == d.tasks.Feeder && feed.GetListed() == int64(d.tasks.Listed)
	if d.tasks.Feeder == "" || feed.GetFeeder() == "" || !isNext && !feed.GetTakesOver() {
		return
	}
	stored := &pb.Batch{Name: job.DefaultTask, Inputs: part.GetInputs(), Feed: &pb.Feed{
		Feeder:  text.Head(feed.GetFeeder(), maxWordBytes),
		Last:    feed.GetLast(),
		Trouble: text.Head(feed.GetTrouble(), job.MaxMessageBytes),
	}}
	if problem := cmp.Or(d.tasks.Problem(stored), spawnProblem(stored, journal.Task{})); problem != "" {
		stored.Inputs = nil
		stored.Feed.Last = true
		stored.Feed.Trouble = problem
	}
	known := len(d.tasks.Tasks)
	d.record(&pb.JournalEntry{Kind: &pb.JournalEntry_Added{Added: stored}})
	for task := known; task < len(d.tasks.Tasks); task++ {
		d.enqueue(task, false)
	}
}
