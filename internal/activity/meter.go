package activity

import (
	"context"
	"slices"
	"time"

	"github.com/shirou/gopsutil/v4/process"

	"github.com/muster/muster/internal/pb"
)

// meter measures a process and its descendants. Errors are left out: processes come and go as it reads.
type meter struct {
	pid        int
	at         time.Time
	cpuSeconds float64
}

func (m *meter) measure(ctx context.Context, pid int) *pb.Usage {
	if pid == 0 {
		return nil
	}
	root := &process.Process{Pid: int32(pid)}
	if pid != m.pid {
		started, err := root.CreateTimeWithContext(ctx)
		if err != nil {
			return nil
		}
		*m = meter{pid: pid, at: time.UnixMilli(started)}
	}
	usage, cpuSeconds := &pb.Usage{}, 0.0
	for _, p := range tree(ctx, root) {
		if times, err := p.TimesWithContext(ctx); err == nil {
			cpuSeconds += times.User + times.System
		}
		if memory, err := p.MemoryInfoWithContext(ctx); err == nil {
			usage.MemoryBytes += int64(memory.RSS)
		}
	}
	// The sum drops when a descendant exits.
	usage.Cores = max(cpuSeconds-m.cpuSeconds, 0) / max(time.Since(m.at), sampleInterval).Seconds()
	m.at, m.cpuSeconds = time.Now(), cpuSeconds
	return usage
}

// Frozen reports whether a process or one of its descendants is stopped.
func Frozen(ctx context.Context, pid int) bool {
	return slices.ContainsFunc(tree(ctx, &process.Process{Pid: int32(pid)}), func(p *process.Process) bool {
		status, _ := p.StatusWithContext(ctx)
		return slices.Contains(status, process.Stop)
	})
}

func tree(ctx context.Context, root *process.Process) []*process.Process {
	children := map[int32][]*process.Process{}
	pids, _ := process.PidsWithContext(ctx)
	for _, pid := range pids {
		p := &process.Process{Pid: pid}
		if parent, err := p.PpidWithContext(ctx); err == nil {
			children[parent] = append(children[parent], p)
		}
	}
	all := []*process.Process{root}
	for i := 0; i < len(all); i++ {
		all = append(all, children[all[i].Pid]...)
		delete(children, all[i].Pid)
	}
	return all
}
