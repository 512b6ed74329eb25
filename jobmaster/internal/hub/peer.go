package hub

import (
	"context"
	"maps"
	"net/http"

	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/link"
	"github.com/muster/muster/internal/pb"
)

// peer is one link and how far it has been told. The hub's mutex guards its positions.
type peer struct {
	conn *link.Conn
	// writing means that a goroutine is sending what it has not been told.
	writing bool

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
	}
}

// ServeHTTP accepts a link, which is then served until it or the hub closes.
func (h *Hub) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	conn, hello, err := link.Accept(w, r, h.def)
	if err != nil {
		return // the worker reports it
	}
	self := &peer{conn: conn, noticeSeq: hello.GetAfterSeq()}
	// Returning frees the buffers and the deep stack of the request, which are most of what an idle link would cost.
	go h.listen(h.attach(hello.GetProcess(), self), self)
}

func (h *Hub) listen(p *process, self *peer) {
	defer h.detach(p, self)
	defer self.conn.Close()
	defer context.AfterFunc(h.life, self.conn.Close)()
	for report := (&pb.Report{}); self.conn.Receive(report) == nil && h.hear(p, self, report); {
		report = &pb.Report{}
	}
}

// flush gives a link a writer for as long as it has something to be told.
func (h *Hub) flush(self *peer) {
	if self.writing {
		return
	}
	self.writing = true
	go func() {
		for frame := h.nextFrame(self); frame != nil; frame = h.nextFrame(self) {
			if self.conn.SendFrame(frame) != nil {
				self.conn.Close()
				return
			}
		}
	}()
}

type broadcast struct {
	phase     *pb.Phase
	barriers  *pb.Barriers
	noticeSeq int64
	frame     []byte
}

// nextFrame encodes once what all links are told alike. With nil, the link's writer must end.
func (h *Hub) nextFrame(self *peer) []byte {
	h.mu.Lock()
	defer h.mu.Unlock()
	from := self.noticeSeq
	update := h.nextUpdate(self)
	if self.writing = update != nil; update == nil {
		return nil
	}
	common, last := len(update.GetOrders())+len(update.GetAnswers())+len(update.GetDockets()) == 0, h.broadcast
	if common && last.phase == update.GetPhase() && last.barriers == update.GetBarriers() && last.noticeSeq == from {
		return last.frame
	}
	frame, _ := proto.Marshal(update) // all of it has been stored, or decoded
	if common {
		h.broadcast = broadcast{update.GetPhase(), update.GetBarriers(), from, frame}
	}
	return frame
}

func (h *Hub) attach(token string, self *peer) *process {
	h.mu.Lock()
	defer h.mu.Unlock()
	p := h.process(token)
	if p.link != nil {
		go p.link.conn.Close() // under TLS that may block
	}
	p.link, self.unsent, self.undealt, self.lastRun = self, maps.Clone(p.attempts), maps.Clone(p.attempts), map[string]int64{}
	h.flush(self)
	h.probe(p, 0)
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
		h.probe(p, 0)
		h.release(p)
	}
}

// nextUpdate returns all that a link has not been told, or nil.
func (h *Hub) nextUpdate(self *peer) *pb.Update {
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
