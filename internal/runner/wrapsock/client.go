package wrapsock

import (
	"context"
	"iter"
	"net"
	"sync"
	"time"

	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/internal/base/notify"
	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/internal/net/exchange"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/runner/member"
	"github.com/muster/muster/job"
)

// progressInterval is the least time between two progress reports to the wrapper.
const progressInterval = 100 * time.Millisecond

// Client is a wrapper's attempt as seen from inside its command. It is safe for concurrent use.
type Client struct {
	socket, key string
	// def is set once, before Dial returns.
	def *pb.Job
	// view follows the wrapper's.
	view notify.Value[member.AttemptView]
	// progress is the program's latest report.
	progress notify.Value[*pb.Progress]

	// life ends at Close. Running counts the goroutines that end with it.
	life    context.Context
	stop    context.CancelFunc
	running sync.WaitGroup
}

// Dial attaches to the attempt that a key names.
func Dial(ctx context.Context, socket, key string) (*Client, error) {
	life, stop := context.WithCancel(context.Background())
	c := &Client{socket: socket, key: key, life: life, stop: stop}
	c.running.Go(func() { c.follow(life) })
	c.running.Go(func() { c.relayProgress(life) })
	view, err := c.view.Wait(ctx, func(v member.AttemptView) bool { return v.Grant != nil || v.Stop != nil })
	if err == nil && view.Grant == nil {
		err = view.Stop
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// follow keeps the client's view equal to the wrapper's, until the call ends.
func (c *Client) follow(ctx context.Context) {
	for reply, err := range c.call(ctx, &pb.Call{Request: &pb.Call_Follow{Follow: true}}) {
		if err != nil {
			c.view.Update(func(v *member.AttemptView) { v.Stop = err })
			return
		}
		view := reply.GetStanding()
		if c.def == nil {
			c.def = &pb.Job{Id: view.GetJob(), Uid: view.GetJobUid(), Spec: view.GetSpec()}
		}
		c.view.Set(member.AttemptView{Phase: view.GetPhase(), Grant: view.GetGrant(), Stop: member.DecodeError(view.GetStop())})
	}
}

// Close detaches. The attempt goes on.
func (c *Client) Close() {
	c.stop()
	c.running.Wait()
}

// Def implements Attempt.
func (c *Client) Def() *pb.Job { return c.def }

// View implements Attempt.
func (c *Client) View() (member.AttemptView, <-chan struct{}) { return c.view.Load() }

// Roster implements Attempt.
func (c *Client) Roster(ctx context.Context, generation int64) (members []*pb.Worker, err error) {
	for reply, err := range c.call(ctx, &pb.Call{Request: &pb.Call_Roster{Roster: generation}}) {
		if err != nil {
			return nil, err
		}
		members = append(members, reply.GetMembers().GetWorkers()...)
	}
	return members, nil
}

// Notices implements Attempt.
func (c *Client) Notices(ctx context.Context) iter.Seq2[*pb.Event, error] {
	return func(yield func(*pb.Event, error) bool) {
		for reply, err := range c.call(ctx, &pb.Call{Request: &pb.Call_Notices{Notices: true}}) {
			if !yield(reply.GetNotice(), err) {
				return
			}
		}
	}
}

// Fail makes the wrapper fail the attempt.
func (c *Client) Fail(ctx context.Context, message string) error {
	_, err := c.Do(ctx, &pb.Call{Request: &pb.Call_Fail{Fail: text.Head(message, job.MaxMessageBytes)}})
	return err
}

// Progress implements Attempt.
func (c *Client) Progress(progress *pb.Progress) { c.progress.Set(progress) }

// relayProgress sends only the latest report, so that a tight loop costs its program nothing.
func (c *Client) relayProgress(ctx context.Context) {
	var sent *pb.Progress
	for {
		latest, err := c.progress.Wait(ctx, func(p *pb.Progress) bool { return p != sent })
		sent = latest
		if err == nil {
			_, err = c.Do(ctx, &pb.Call{Request: &pb.Call_Progress{Progress: latest}})
		}
		if err != nil || notify.Pause(ctx, progressInterval) != nil {
			return
		}
	}
}

// Do makes one call to a wrapper without attaching to it.
func Do(ctx context.Context, socket, key string, call *pb.Call) (*pb.Reply, error) {
	return (&Client{socket: socket, key: key}).Do(ctx, call)
}

// Do implements Attempt.
func (c *Client) Do(ctx context.Context, call *pb.Call) (*pb.Reply, error) {
	for reply, err := range c.call(ctx, call) {
		return reply, err
	}
	return &pb.Reply{}, nil
}

// call yields the replies to one call, and then its error if it has one.
func (c *Client) call(ctx context.Context, call *pb.Call) iter.Seq2[*pb.Reply, error] {
	return func(yield func(*pb.Reply, error) bool) {
		conn, err := new(net.Dialer).DialContext(ctx, "unix", c.socket)
		if err != nil {
			yield(nil, connectionError(ctx, err))
			return
		}
		call.Key = c.key
		for reply, err := range exchange.Call[pb.Reply](ctx, conn, callLimits(), call) {
			switch {
			case err != nil:
				yield(nil, connectionError(ctx, err))
			case !reply.GetDone():
				if !yield(reply, nil) {
					return
				}
			case reply.GetError() != nil:
				yield(nil, member.DecodeError(reply.GetError()))
			}
		}
	}
}

// connectionError explains a call that got no last reply. A wrapper that has gone takes its attempt with it.
func connectionError(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return fault.New(member.ErrFenced, "the wrapper no longer serves this attempt: %v", err)
}
