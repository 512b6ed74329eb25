package activity

import (
	"context"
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
	children := map[int32][]*process.Process{}
	pids, _ := process.PidsWithContext(ctx)
	for _, other := range pids {
		p := &process.Process{Pid: other}
		if parent, err := p.PpidWithContext(ctx); err == nil {
			children[parent] = append(children[parent], p)
		}
	}
	usage, cpuSeconds := &pb.Usage{}, 0.0
	for queue := []*process.Process{root}; len(queue) > 0; queue = queue[1:] {
		p := queue[0]
		queue = append(queue, children[p.Pid]...)
		delete(children, p.Pid)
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
