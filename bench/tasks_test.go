package bench

import (
	"context"
	"fmt"
	"os"
	"os/exec"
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

func BenchmarkMapOfTrue(b *testing.B) {
	list := writeList(b, 2000)
	var muster, xargs, parallel samples
	for range 9 {
		muster = append(
			muster,
			timed(b, rig.Build(b, "cmd/muster"), "map", "--tasks", list, "-n", "2", "--data-dir", b.TempDir(), "--", "true"),
		)
		xargs = append(xargs, timed(b, "xargs", "-a", list, "-n1", "-P2", "true"))
	}
	b.Run("xargs", func(b *testing.B) { compare(b, muster, xargs, 0.7) })
	b.Run("parallel", func(b *testing.B) {
		if _, err := exec.LookPath("parallel"); err != nil {
			b.Skip("GNU parallel is not on PATH")
		}
		for range 3 {
			parallel = append(parallel, timed(b, "parallel", "--will-cite", "-j2", "--joblog", b.TempDir()+"/log", "-a", list, "true"))
		}
		compare(b, muster, parallel, 5)
	})
}

// emptyTasks times a master from its start, with the upload, to its exit. It also returns its peak memory.
func (s *stage) emptyTasks(n int) (took time.Duration, mebibytes int64) {
	id, list := "bench-"+store.RandomHex(4), writeList(s.B, n)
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
		mebibytes = max(mebibytes, memoryOf(master.PID(), "VmHWM")>>10)
		time.Sleep(10 * time.Millisecond)
	}
	took = time.Since(began)
	master.Expect(0)
	rig.OK(s, <-served)
	if completed := rig.Must(s.client.Summary(s.Context(), id)).Tasks.Completed; completed != n {
		s.Fatalf("%d of %d completed", completed, n)
	}
	return took, mebibytes
}

func BenchmarkEmptyTasks(b *testing.B) {
	const writes, few, many = 2000, 100_000, 1_000_000
	s := newStage(b)
	conn := rig.Session(b, rig.SessionConfig(s.zk.Servers, rig.Patience))
	var writing, small, large samples
	var peak int64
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
		took, mebibytes := s.emptyTasks(many)
		large, peak = append(large, took), max(peak, mebibytes)
	}
	b.Run("writes", func(b *testing.B) { compare(b, small, writing, 25) })
	b.Run("million", func(b *testing.B) {
		atMost(b, large, small, 12)
		b.Logf("the master's peak memory is %d MiB, target 512: %s", peak, verdict(peak < 512))
	})
}

// loadSheet times a map from its start until the first of so many rows has run. It also returns its peak memory.
func loadSheet(b *testing.B, rows int) (took time.Duration, mebibytes int64) {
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
	return time.Since(began), memoryOf(run.PID(), "VmHWM") >> 10
}

func BenchmarkLoadingASheet(b *testing.B) {
	var small, large samples
	var peak int64
	for range 5 {
		took, _ := loadSheet(b, 100_000)
		small = append(small, took)
		took, mebibytes := loadSheet(b, 1_000_000)
		large, peak = append(large, took), max(peak, mebibytes)
	}
	atMost(b, large, small, 12)
	b.Logf("the peak memory is %d MiB, target 512: %s", peak, verdict(peak < 512))
}

// BenchmarkMapAgainstARelease needs the path of an earlier muster in RELEASED_MUSTER.
func BenchmarkMapAgainstARelease(b *testing.B) {
	released := os.Getenv("RELEASED_MUSTER")
	if released == "" {
		b.Skip("RELEASED_MUSTER names no binary")
	}
	list := writeList(b, 2000)
	var now, before samples
	for range 9 {
		now = append(now, timed(b, rig.Build(b, "cmd/muster"), "map", "--tasks", list, "-n", "2", "--data-dir", b.TempDir(), "--", "true"))
		before = append(before, timed(b, released, "map", "--tasks", list, "-n", "2", "--data-dir", b.TempDir(), "--", "true"))
	}
	atMost(b, now, before, 1.05)
}
