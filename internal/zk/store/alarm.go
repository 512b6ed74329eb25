package store

import (
	"context"
	"errors"
	"strconv"

	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/zk/session"
)

// While no master leads, nobody calls the roll after a failure, and the next master could not tell a worker that has died
// before it from one that has died later. So the worker that fails raises an alarm, and the others answer with a sign of life.

// outlivedMarker is followed by the generation in the name of a sign of life.
const outlivedMarker = "outlived"

const alarmName = "alarm"

func (d jobDir) alarm() string { return d.control(alarmName) }

// RaiseAlarm says that an attempt has failed in a generation.
func (w Worker) RaiseAlarm(ctx context.Context, generation int64) error {
	path, alarm := w.job.dir.alarm(), &pb.Alarm{Generation: generation}
	err := persist(ctx, w.job.conn, require(w.job.dir.head()), create(path, alarm))
	if errors.Is(err, session.ErrNodeExists) {
		err = persist(ctx, w.job.conn, set(path, alarm))
	}
	return err
}

// alarm returns the generation of the latest alarm, or 0.
func (w Worker) alarm(ctx context.Context) (int64, error) {
	alarm, err := readOptional[pb.Alarm](ctx, w.job.conn, w.job.dir.alarm())
	if errors.Is(err, ErrDamaged) {
		return 0, nil
	}
	return alarm.GetGeneration(), err
}

// AnswerAlarm stores that an attempt is alive, unless it has ended. A master sees the marker while the attempt's session lasts,
// and reads the record after that.
func (w Worker) AnswerAlarm(ctx context.Context, r Registration, generation int64) error {
	dir := w.job.dir
	record := r.record()
	record.OutlivedGeneration = generation
	marker := dir.marker(r.Token, outlivedMarker+strconv.FormatInt(generation, 10))
	err := persist(ctx, w.job.conn, require(dir.alive(r.Token)), createEphemeral(marker, nil), set(dir.record(r.Token), record))
	return unlessNeedless(err)
}
