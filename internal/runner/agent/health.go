package agent

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"github.com/shirou/gopsutil/v4/cpu"
	"github.com/shirou/gopsutil/v4/disk"
	"github.com/shirou/gopsutil/v4/mem"
	"github.com/sirupsen/logrus"

	"github.com/muster/muster/internal/base/notify"
	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/internal/pb"
)

const (
	healthInterval = 5 * time.Second
	// firstHealthInterval is shorter, because the first check had no earlier one to measure the cores against.
	firstHealthInterval = time.Second
	// diskTimeout is how long a disk may take over one small write.
	diskTimeout = 30 * time.Second
)

// health is the result of one check of the node.
type health struct {
	load *pb.Load
	// trouble says why the node takes no work, or is empty. It holds no figure that changes, since each change is a
	// write to ZooKeeper.
	trouble string
}

// healthMonitor checks the node's load and disk at intervals.
type healthMonitor struct {
	dir         string
	minFreeDisk int64
	log         logrus.FieldLogger
	latest      notify.Value[health]
}

// newHealthMonitor makes the first check at once, so that a node in trouble never registers as sound.
func newHealthMonitor(ctx context.Context, dir string, minFreeDisk int64, log logrus.FieldLogger) *healthMonitor {
	m := &healthMonitor{dir: dir, minFreeDisk: minFreeDisk, log: log}
	m.latest.Set(checkHealth(ctx, dir, minFreeDisk))
	return m
}

// watch checks until ctx ends, and logs each change of trouble.
func (m *healthMonitor) watch(ctx context.Context) {
	clock := time.NewTicker(firstHealthInterval)
	defer clock.Stop()
	logged := ""
	for {
		trouble := m.latest.Get().trouble
		if trouble != logged {
			m.logTrouble(trouble)
		}
		logged = trouble
		select {
		case <-clock.C:
		case <-ctx.Done():
			return
		}
		clock.Reset(healthInterval)
		m.check(ctx)
	}
}

func (m *healthMonitor) logTrouble(trouble string) {
	if trouble == "" {
		m.log.Info("taking work again")
	} else {
		m.log.Warnf("taking no work: %s", trouble)
	}
}

// check makes one check. If the disk blocks it, that is published as trouble while the check is still waiting.
func (m *healthMonitor) check(ctx context.Context) {
	stuck := time.AfterFunc(diskTimeout, func() {
		m.latest.Update(func(h *health) { h.trouble = fmt.Sprintf("the disk of %s does not answer", m.dir) })
	})
	now := checkHealth(ctx, m.dir, m.minFreeDisk)
	stuck.Stop()
	m.latest.Set(now)
}

// checkHealth measures the cores, the memory and the disk of dir. It leaves out the figures that it cannot get.
func checkHealth(ctx context.Context, dir string, minFreeDisk int64) health {
	h := health{load: &pb.Load{Cores: int64(runtime.NumCPU())}}
	if busy, err := cpu.PercentWithContext(ctx, 0, false); err == nil && len(busy) == 1 {
		h.load.FreeCores = float64(h.load.GetCores()) * (1 - busy[0]/100)
	}
	if memory, err := mem.VirtualMemoryWithContext(ctx); err == nil {
		h.load.MemoryBytes = int64(memory.Total)
		h.load.FreeMemoryBytes = int64(memory.Available)
	}
	usage, err := disk.UsageWithContext(ctx, dir)
	if err == nil {
		h.load.FreeDiskBytes = int64(usage.Free)
		if h.load.GetFreeDiskBytes() < minFreeDisk {
			h.trouble = fmt.Sprintf("the disk of %s has less than %s free (--min-free-disk)", dir, text.Size(minFreeDisk))
			return h
		}
		err = tryWriting(filepath.Join(dir, "health"))
	}
	if err != nil {
		h.trouble = text.Head("its disk is failing: "+err.Error(), maxTroubleBytes)
	}
	return h
}

// tryWriting writes a small file through to the disk, and removes it.
func tryWriting(path string) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	if _, err = file.WriteString("ok\n"); err == nil {
		err = file.Sync()
	}
	return errors.Join(err, file.Close(), os.Remove(path))
}
