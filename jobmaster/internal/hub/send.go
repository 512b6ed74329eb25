package hub

import (
	"maps"
	"runtime"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/pb"
)

// writersAtOnce is how many a round starts before it lets them run. Thousands would keep the commit loop off the cores.
const writersAtOnce = 16

// makeRounds tells every link the latest state. It rests as long as a round has taken, so that a mass failure, which
// takes many commits, does not take as many rounds.
func (h *Hub) makeRounds() {
	for h.round.Wait(h.life) == nil {
		began := time.Now()
		h.mu.Lock()
		processes := slices.AppendSeq(make([]*process, 0, len(h.processes)), maps.Values(h.processes))
		h.mu.Unlock()
		for some := range slices.Chunk(processes, writersAtOnce) {
			h.mu.Lock()
			for _, p := range some {
				if p.link != nil {
					h.flush(p.link)
				}
			}
			h.mu.Unlock()
			runtime.Gosched()
		}
		if took := time.Since(began); took > time.Millisecond {
			select {
			case <-time.After(took):
			case <-h.hurry:
			case <-h.life.Done():
			}
		}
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
