package wrapsock

import (
	"context"
	"slices"
	"sync"

	"github.com/muster/muster/internal/base/notify"
	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/internal/net/exchange"
	"github.com/muster/muster/internal/pb"
)

const (
	// maxDumps bounds the processes of one command whose stacks are waited for, and maxDumpBytes what is kept of each.
	maxDumps     = 16
	maxDumpBytes = 256 << 10
)

// StackOffers is the processes of one command that have offered their stacks. The zero value has none, and nil takes none.
type StackOffers struct {
	// asking lets one Ask run at a time, since an answer does not say which request it is for.
	asking sync.Mutex
	state  notify.Value[offerState]
}

type offerState struct {
	// offers counts the calls that are open, and requests how often they have been asked.
	offers, requests int
	// dumps are the answers to the latest request.
	dumps []string
}

// Ask returns the dumps of all processes that answer before ctx ends.
func (o *StackOffers) Ask(ctx context.Context) []string {
	o.asking.Lock()
	defer o.asking.Unlock()
	var asked int
	o.state.Update(func(s *offerState) {
		s.requests++
		s.dumps = nil
		asked = min(s.offers, maxDumps)
	})
	answered, _ := o.state.Wait(ctx, func(s offerState) bool { return len(s.dumps) >= min(asked, s.offers) })
	return slices.Clone(answered.dumps)
}

// serve passes each request on to one process, until that hangs up.
func (o *StackOffers) serve(ctx context.Context, responder *exchange.Responder) {
	if o == nil {
		return
	}
	var passedOn int
	o.state.Update(func(s *offerState) {
		s.offers++
		passedOn = s.requests
	})
	defer o.state.Update(func(s *offerState) { s.offers-- })
	for {
		now, err := o.state.Wait(ctx, func(s offerState) bool { return s.requests > passedOn })
		if err != nil || responder.Send(&pb.Reply{StackWanted: true}) != nil {
			return
		}
		passedOn = now.requests
	}
}

func (o *StackOffers) add(dump string) {
	if o == nil {
		return
	}
	o.state.Update(func(s *offerState) {
		if len(s.dumps) < maxDumps {
			s.dumps = append(s.dumps, text.Head(dump, maxDumpBytes))
		}
	})
}

// OfferStacks answers the wrapper's requests for this process's stacks with what dump returns, until the client is closed.
func (c *Client) OfferStacks(dump func() string) {
	c.running.Go(func() {
		// An error means that the attempt has ended, or that its wrapper takes no stacks.
		for reply, err := range c.call(c.life, &pb.Call{Request: &pb.Call_OfferStacks{OfferStacks: true}}) {
			if err == nil && reply.GetStackWanted() {
				_, _ = c.Do(c.life, &pb.Call{Request: &pb.Call_StackDump{StackDump: text.Head(dump(), maxDumpBytes)}})
			}
		}
	})
}
