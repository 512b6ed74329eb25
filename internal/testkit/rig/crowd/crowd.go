// Package crowd joins thousands of workers to a job from one process, over real sessions and links. It is for tests and
// benchmarks, and may use runner/member and the store.
package crowd

import (
	"context"
	"fmt"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/runner/member"
	"github.com/muster/muster/internal/zk/store"
	"github.com/muster/muster/job"
)

// Crowd is the workers of one job. Each of its hosts has one session and one link.
type Crowd struct {
	Hosts []*member.Process
	t     testing.TB
	// attempts holds the latest attempt of each worker, by number.
	attempts []*member.Attempt
	lost     []bool
}

// Join registers workers 0 to size-1, on hosts that are named node1 and so on unless rename says otherwise.
func Join(t testing.TB, zk store.Config, id string, size, perHost int, rename func(string) string) *Crowd {
	c := &Crowd{t: t, Hosts: make([]*member.Process, (size+perHost-1)/perHost), attempts: make([]*member.Attempt, size)}
	c.lost = make([]bool, len(c.Hosts))
	c.each(func(host int) (err error) {
		if c.Hosts[host], err = member.Open(t.Context(), member.Config{Store: zk, Job: id}); err != nil {
			return err
		}
		self := c.Hosts[host].Self()
		self.Host = fmt.Sprint("node", host+1)
		if rename != nil {
			self.Host = rename(self.GetHost())
		}
		var claims []*pb.Claim
		for number := host * perHost; number < min(size, (host+1)*perHost); number++ {
			claims = append(claims, claim(number))
		}
		attempts, err := c.Hosts[host].Register(t.Context(), claims...)
		copy(c.attempts[host*perHost:], attempts)
		return err
	})
	t.Cleanup(func() {
		c.each(func(host int) error {
			c.Lose(host)
			return nil
		})
	})
	return c
}

// Lose ends a host's session, so that all its workers fail. It does nothing to a host that is lost already.
func (c *Crowd) Lose(host int) {
	if !c.lost[host] {
		c.lost[host] = true
		c.Hosts[host].Close()
	}
}

// claim asks for exactly one worker number.
func claim(number int) *pb.Claim {
	return &pb.Claim{Number: new(int64(number)), Pinned: true, Metadata: map[string]string{"gpu": fmt.Sprint(number % 8)}}
}

// each calls do for every host, several at a time, and fails the test on an error.
func (c *Crowd) each(do func(host int) error) {
	var all errgroup.Group
	all.SetLimit(32)
	for host := range c.Hosts {
		all.Go(func() error { return do(host) })
	}
	c.must(all.Wait())
}

func (c *Crowd) must(err error) {
	if err != nil {
		c.t.Fatal(err)
	}
}

// End ends a worker's attempt once it has been granted, and with again registers the next.
func (c *Crowd) End(number int, result *pb.Result, again bool) {
	for {
		view, changed := c.attempts[number].View()
		if view.Grant != nil || view.Stop != nil {
			break
		}
		<-changed
	}
	var successor *pb.Claim
	if again {
		successor = claim(number)
	}
	next, err := c.attempts[number].End(c.t.Context(), result, successor)
	c.attempts[number] = next
	c.must(err)
}

// Progress reports how far a worker has come.
func (c *Crowd) Progress(number int, step, total int64) {
	c.attempts[number].Progress(&pb.Progress{Step: step, Total: total})
}

// Exit returns the result of a command that failed, for End.
func Exit(code int64, stderr string) *pb.Result {
	return &pb.Result{
		State:      string(job.WorkerStateFailed),
		Cause:      string(job.CauseExit),
		ExitCode:   &code,
		Message:    fmt.Sprint("exited with status ", code),
		StderrTail: stderr,
	}
}

// Stopped returns the result of a command that Muster has stopped, for End.
func Stopped() *pb.Result { return &pb.Result{State: string(job.WorkerStateStopped)} }

// Await returns when every host's phase is ready.
func (c *Crowd) Await(ctx context.Context, ready func(*pb.Phase) bool) {
	for _, host := range c.Hosts {
		_, err := host.Await(ctx, func(o member.JobView) bool { return ready(o.Phase) })
		c.must(err)
	}
}

// Running is a condition for Await: that a generation has formed.
func Running(phase *pb.Phase) bool { return job.State(phase.GetState()) == job.Running }
