package hub

import (
	"context"
	"maps"
	"net/http"
	"sync"

	"github.com/muster/muster/internal/link"
	"github.com/muster/muster/internal/notify"
	"github.com/muster/muster/internal/pb"
)

// peer is one link and how far it has been told. The hub's mutex guards its positions.
type peer struct {
	bell  notify.Bell
	close context.CancelFunc

	revision, noticeSeq int64
	barriers            *pb.Barriers
	unsent              map[string]*attempt
	answers             []*pb.Answer
	// undealt holds the attempts whose dockets have changed, and lastRun how far each has been sent.
	undealt map[string]*attempt
	lastRun map[string]int64
}

// answer drops what a link has no room for. The worker then gives up without knowing who is missing.
func (p *peer) answer(answer *pb.Answer) {
	const maxAnswers = 1024
	if len(p.answers) < maxAnswers {
		p.answers = append(p.answers, answer)
		p.bell.Ring()
	}
}

// ServeHTTP accepts a link and serves it until it or the hub closes.
func (h *Hub) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	conn, hello, err := link.Accept(w, r, h.def)
	if err != nil {
		return // the worker reports it
	}
	ctx, cancel := context.WithCancel(h.life)
	context.AfterFunc(ctx, conn.Close)
	self := &peer{bell: notify.NewBell(), close: cancel, noticeSeq: hello.GetAfterSeq()}
	p := h.attach(hello.GetProcess(), self)

	var writer sync.WaitGroup
	writer.Go(func() {
		defer cancel()
		for self.bell.Wait(ctx) == nil {
			if update := h.nextUpdate(self); update != nil && conn.Send(update) != nil {
				return
			}
		}
	})
	for report := (&pb.Report{}); conn.Receive(report) == nil; report = new(pb.Report) {
		if !h.hear(p, self, report) {
			break
		}
	}
	cancel()
	h.detach(p, self)
	writer.Wait()
}

func (h *Hub) attach(token string, self *peer) *process {
	h.mu.Lock()
	defer h.mu.Unlock()
	p := h.process(token)
	if p.link != nil {
		p.link.close()
	}
	p.revive()
	p.link, self.unsent, self.undealt, self.lastRun = self, maps.Clone(p.attempts), maps.Clone(p.attempts), map[string]int64{}
	self.bell.Ring()
	for _, a := range p.attempts {
		h.relinked(a)
	}
	return p
}

func (h *Hub) detach(p *process, self *peer) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if p.link == self {
		p.link = nil
		for _, a := range p.attempts {
			h.relinked(a)
		}
		h.judge(p)
		h.release(p)
	}
}

// nextUpdate returns all that a link has not been told, or nil.
func (h *Hub) nextUpdate(self *peer) *pb.Update {
	h.mu.Lock()
	defer h.mu.Unlock()
	update := &pb.Update{Answers: self.answers, Dockets: self.dockets()}
	if self.barriers != h.barriers {
		update.Barriers = h.barriers
	}
	if self.revision != h.phase.GetRevision() {
		update.Phase = h.phase
		update.NoticesAfter, _, update.Notices = h.notices.Since(self.noticeSeq)
	} else if len(self.unsent) == 0 && len(self.answers)+len(update.GetDockets()) == 0 && update.GetBarriers() == nil {
		return nil
	}
	self.barriers, self.answers = h.barriers, nil
	for _, a := range self.unsent {
		update.Orders = append(update.Orders, a.order)
	}
	self.revision, self.noticeSeq = h.phase.GetRevision(), max(self.noticeSeq, h.phase.GetNoticeSeq())
	clear(self.unsent)
	return update
}
