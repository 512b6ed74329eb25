package bench

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/muster/muster/internal/testkit/rig"
	"github.com/muster/muster/internal/zk/session"
	"github.com/muster/muster/internal/zk/store"
	"github.com/muster/muster/job"
	"github.com/muster/muster/worker"
)

// writeList returns a file with n tasks.
func writeList(b *testing.B, n int) string {
	var list strings.Builder
	for i := range n {
		fmt.Fprintf(&list, "data/shard-%d.bin\n", i)
	}
	file := b.TempDir() + "/list"
	rig.OK(b, os.WriteFile(file, []byte(list.String()), 0o600))
	return file
}

// timed runs a command to its end.
func timed(b *testing.B, argv ...string) time.Duration {
	began := time.Now()
	rig.Start(b, nil, argv...).Expect(0)
	return time.Since(began)
}

// timeMap times a durable map of true over a list.
func timeMap(b *testing.B, muster, list string) time.Duration {
	return timed(b, muster, "map", "--tasks", list, "-n", "2", "--data-dir", b.TempDir(), "--", "true")
}

func BenchmarkMapOfTrue(b *testing.B) {
	const few = 2000
	var parallel samples
	for range 3 {
		parallel = append(parallel,
			timed(b, rig.Program(b, "parallel"), "--will-cite", "-j2", "--joblog", b.TempDir()+"/log", "-a", writeList(b, few), "true"))
	}
	for _, size := range []struct{ tasks, rounds int }{{few, 9}, {10 * few, 3}} {
		list := writeList(b, size.tasks)
		var muster, xargs, scaled samples
		for range size.rounds {
			muster = append(muster, timeMap(b, rig.Build(b, "cmd/muster"), list))
			xargs = append(xargs, timed(b, "xargs", "-a", list, "-n1", "-P2", "true"))
		}
		for _, took := range parallel {
			scaled = append(scaled, took*time.Duration(size.tasks/few))
		}
		b.Run(fmt.Sprint(size.tasks, "/xargs"), func(b *testing.B) { record(b, muster, xargs) })
		b.Run(fmt.Sprint(size.tasks, "/parallel"), func(b *testing.B) { record(b, muster, scaled) })
	}
}

// emptyTasks times a master from its start, with the upload, to its exit. It also returns its peak memory.
func (s *stage) emptyTasks(n int) (took time.Duration, peak kibibytes) {
	return s.emptyTasksAs("bench-"+store.RandomHex(4), n)
}

// emptyTasksAs is emptyTasks for a job of a given ID.
func (s *stage) emptyTasksAs(id string, n int) (took time.Duration, peak kibibytes) {
	list := writeList(s.B, n)
	served := make(chan error, 1)
	go func() {
		served <- worker.Serve(s.Context(), worker.Config{ZooKeeper: s.zk, Job: id}, 2, map[string]worker.TaskHandler{
			job.DefaultTask: func(context.Context, *worker.Task) (string, error) { return "", nil },
		})
	}()
	// The kernel would count the memory of this process, which the master is forked from, as its peak.
	began := time.Now()
	master := s.muster(id, "master", "--tasks", list, "--log-level=warn")
	for !master.Exited() {
		peak = max(peak, memoryOf(master.PID(), "VmHWM"))
		time.Sleep(10 * time.Millisecond)
	}
	took = time.Since(began)
	master.Expect(0)
	rig.OK(s, <-served)
	if completed := rig.Must(s.client.Summary(s.Context(), id)).Tasks.Completed; completed != n {
		s.Fatalf("%d of %d completed", completed, n)
	}
	return took, peak
}

func BenchmarkEmptyTasks(b *testing.B) {
	const writes, few, many = 2000, 100_000, 1_000_000
	s := newStage(b)
	conn := rig.Session(b, rig.SessionConfig(s.zk.Servers, rig.Patience))
	var writing, small, large samples
	var peaks series[kibibytes]
	for round := range 6 {
		began := time.Now()
		for i := range writes {
			rig.OK(b,
				conn.Multi(b.Context(), session.Op{Kind: session.Create, Path: fmt.Sprint("/w", round, "-", i), Data: make([]byte, 200)}))
		}
		if round == 0 { // it warms the server up
			continue
		}
		writing = append(writing, time.Since(began)*few/writes)
		took, _ := s.emptyTasks(few)
		small = append(small, took)
		took, peak := s.emptyTasks(many)
		large, peaks = append(large, took), append(peaks, peak)
	}
	b.Run("writes", func(b *testing.B) { record(b, small, writing) })
	b.Run("million", func(b *testing.B) { record(b, large, small) })
	b.Run("memory", func(b *testing.B) { record(b, series[kibibytes]{peaks.at(1)}, nil) })
}

// loadSheet times a map from its start until the first of so many rows has run. It also returns its peak memory.
func loadSheet(b *testing.B, rows int) (took time.Duration, peak kibibytes) {
	var sheet strings.Builder
	sheet.WriteString("sample,reads,lane,note\r\n")
	for i := range rows {
		fmt.Fprintf(&sheet, "sample-%07d,/data/run-%03d/%s_R1.fastq.gz,%d,\"batch %d, rerun\"\r\n",
			i, i%1000, store.RandomHex(8), i%8, i/96)
	}
	dir := b.TempDir()
	rig.OK(b, os.WriteFile(dir+"/sheet.csv", []byte(sheet.String()), 0o600))
	muster := rig.Build(b, "cmd/muster")
	began := time.Now()
	run := rig.Start(b, nil, muster, "map", "--sheet", dir+"/sheet.csv", "--data-dir", dir, "-n", "2",
		"--template", "[ {#} = 1 ] || sleep 600; echo {sample}")
	defer run.Kill()
	run.Out.Await(b, "sample-0000000")
	return time.Since(began), memoryOf(run.PID(), "VmHWM")
}

func BenchmarkLoadingASheet(b *testing.B) {
	var small, large samples
	var peaks series[kibibytes]
	for range 5 {
		took, _ := loadSheet(b, 100_000)
		small = append(small, took)
		took, peak := loadSheet(b, 1_000_000)
		large, peaks = append(large, took), append(peaks, peak)
	}
	b.Run("time", func(b *testing.B) { record(b, large, small) })
	b.Run("memory", func(b *testing.B) { record(b, series[kibibytes]{peaks.at(1)}, nil) })
}

// BenchmarkMapAgainstARelease needs the path of an earlier muster in RELEASED_MUSTER, and so has no row.
func BenchmarkMapAgainstARelease(b *testing.B) {
	released := os.Getenv("RELEASED_MUSTER")
	if released == "" {
		b.Skip("RELEASED_MUSTER names no binary")
	}
	list := writeList(b, 2000)
	var now, before samples
	for range 9 {
		now = append(now, timeMap(b, rig.Build(b, "cmd/muster"), list))
		before = append(before, timeMap(b, released, list))
	}
	b.Logf("now %v; released %v", now, before)
	if float64(now.at(0.5)) > 1.05*float64(before.at(0.5)) {
		b.Error("map has become slower")
	}
}
