package hub

import (
	"container/list"
	"context"
	"net/http"
	"runtime"
	"slices"
	"time"

	"github.com/muster/muster/internal/net/link"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/jobmaster/internal/hub/hubstate"
)

// writersAtOnce is how many writers a broadcast starts before it lets them run. Thousands would keep the commit
// loop off the cores.
const writersAtOnce = 16

// connection is the socket of one link. It has a goroutine that reads, and one that writes only while there is
// something to send.
type connection struct {
	conn *link.Conn
	// The hub's mutex guards these. Writing means that the connection has its writer, and place is in the hub's order.
	link    *hubstate.Link
	writing bool
	place   *list.Element
}

// ServeHTTP accepts a link, which is then served until it or the hub closes.
func (h *Hub) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	conn, hello, err := link.Accept(w, r, h.def)
	if err != nil {
		return // the worker reports it
	}
	c := &connection{conn: conn}
	h.change(func() {
		c.link = h.state.Attach(hello.GetProcess(), hello.GetAfterSeq())
		h.connections[c.link] = c
		c.place = h.order.PushBack(c)
	})
	// Returning frees the buffers and the deep stack of the request, which are most of what an idle link would cost.
	go h.read(c)
}

// read takes in a link's reports until it ends.
func (h *Hub) read(c *connection) {
	defer h.change(func() {
		h.remove(c)
		h.state.Detach(c.link)
	})
	defer c.conn.Close()
	defer context.AfterFunc(h.life, c.conn.Close)()
	for open := true; open; {
		report := &pb.Report{}
		if c.conn.Receive(report) != nil {
			return
		}
		for _, status := range report.GetStatuses() {
			if status.GetProgress() != nil {
				status.Progress.AgeNanos -= int64(time.Since(h.began))
			}
		}
		h.change(func() { open = h.state.Hear(c.link, report) })
	}
}

// remove forgets a connection, if that has not been done. The caller holds the mutex.
func (h *Hub) remove(c *connection) {
	delete(h.connections, c.link)
	h.order.Remove(c.place)
}

// startWriter gives a connection a writer for as long as it has something to be sent. The caller holds the mutex.
func (h *Hub) startWriter(c *connection) {
	if c.writing {
		return
	}
	c.writing = true
	go func() {
		for frame := h.nextFrame(c); frame != nil; frame = h.nextFrame(c) {
			if c.conn.SendFrame(frame) != nil {
				c.conn.Close()
				return
			}
		}
	}()
}

// nextFrame returns what a writer must send. After nil, the writer must end.
func (h *Hub) nextFrame(c *connection) []byte {
	h.mu.Lock()
	defer h.mu.Unlock()
	frame := h.state.NextFrame(c.link)
	c.writing = frame != nil
	return frame
}

// broadcast tells every link the latest state, whenever that is due. It then rests for as long as it has taken, so
// that a mass failure, which takes many commits, does not take as many broadcasts.
func (h *Hub) broadcast() {
	for h.broadcastDue.Wait(h.life) == nil {
		began := time.Now()
		h.startAllWriters()
		if took := time.Since(began); took > time.Millisecond {
			select {
			case <-time.After(took):
			case <-h.urgent:
			case <-h.life.Done():
			}
		}
	}
}

func (h *Hub) startAllWriters() {
	h.mu.Lock()
	all := make([]*connection, 0, h.order.Len())
	for place := h.order.Front(); place != nil; place = place.Next() {
		all = append(all, place.Value.(*connection))
	}
	h.mu.Unlock()
	for some := range slices.Chunk(all, writersAtOnce) {
		h.mu.Lock()
		for _, c := range some {
			h.startWriter(c)
		}
		h.mu.Unlock()
		runtime.Gosched()
	}
}
