package batch

import (
	"context"
	"errors"
	"io"

	"github.com/sirupsen/logrus"

	"github.com/muster/muster/internal/base/notify"
	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/internal/zk/store"
)

const (
	// partBytes is where a part of a streamed list is full, counting inputOverhead for each input. The pipe then waits.
	partBytes     = 64 << 10
	inputOverhead = 8
)

// arrived is what has been read of a streamed list, and not yet sent.
type arrived struct {
	store.Part
	bytes int
}

// Feed sends a streamed list to its job, until the list or the job has ended. All that arrives while a master stores one
// part is the next. A row that cannot be read ends the list, and the job then fails once the earlier ones have run.
func (l *List) Feed(ctx context.Context, stored *store.Job, log logrus.FieldLogger) error {
	if !l.Streamed {
		return nil
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var pending notify.Value[arrived]
	go l.readAhead(ctx, &pending, log)

	feeder, committed := stored.Feeder(store.RandomHex(8)), notify.NewBell()
	defer feeder.Watch(committed.Ring)()
	err := feeder.TakeOver(ctx)
	for ended := false; err == nil; {
		var ready bool
		if ready, err = feeder.Ready(ctx); err != nil {
			break
		}
		if ready && ended {
			if unseen := feeder.Unseen(); unseen > 0 {
				log.Warnf("the job also has %s from its earlier list that this one lacks", text.Count(unseen, "task"))
			}
			return nil
		}
		next, arrival := pending.Load()
		if !ready {
			arrival = nil
		} else if len(next.Inputs) > 0 || next.Last {
			pending.Update(func(all *arrived) { next, *all = *all, arrived{} })
			ended = next.Last
			err = feeder.Send(ctx, next.Part)
			continue
		}
		select {
		case <-arrival:
		case <-committed:
		case <-ctx.Done():
			err = context.Cause(ctx)
		}
	}
	if errors.Is(err, store.ErrListUnwanted) {
		return nil
	}
	return err
}

// readAhead reads rows for as long as there is room in the next part.
func (l *List) readAhead(ctx context.Context, pending *notify.Value[arrived], log logrus.FieldLogger) {
	for {
		if _, err := pending.Wait(ctx, func(next arrived) bool { return next.bytes < partBytes }); err != nil {
			return
		}
		cells, err := l.rows.Next()
		trouble := ""
		if err != nil && !errors.Is(err, io.EOF) {
			trouble = text.Head(err.Error(), partBytes)
			log.Errorf("%s; the tasks before it go on", trouble)
		}
		pending.Update(func(next *arrived) {
			next.Last = err != nil
			next.Trouble = trouble
			if err == nil {
				input := l.rows.Input(cells)
				next.Inputs = append(next.Inputs, input)
				next.bytes += inputOverhead + len(input)
			}
		})
		if err != nil {
			return
		}
	}
}
