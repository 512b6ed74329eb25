// Package link is the WebSocket between a worker process and the leader: its handshake, in which both
// sides prove the job's secret, its protobuf frames and its heartbeat. What the frames say is up to its two users,
// member and hub.
//
// The package may use net/auth, pb and base.
package link

import (
	"bytes"
	"errors"
	"fmt"
	"time"

	"github.com/gorilla/websocket"
	"google.golang.org/protobuf/proto"
)

const (
	// Path is where a master accepts links.
	Path = "/link"
	// JobParameter has the job's UID in the query, since a scheduler accepts the links of many jobs.
	JobParameter = "job"
	// Version is the protocol that this build speaks.
	Version = 1
	// MinVersion is the oldest that it accepts.
	MinVersion = 1

	// The limits of a frame: in the handshake, to the leader, and from the leader.
	maxHandshakeBytes = 1 << 10
	maxReportBytes    = 1 << 20
	maxUpdateBytes    = 4 << 20
	// bufferBytes is small, because a leader has three such buffers for each link.
	bufferBytes = 1 << 10

	handshakeTimeout = 10 * time.Second
	// The patience that a worker asks for is kept within these.
	minPatience = time.Second
	maxPatience = time.Minute

	// The purposes of the proofs that each side gives.
	workerProof = "link: worker"
	leaderProof = "link: leader"
)

// ErrRefused means that the other side will not link, however often it is tried.
var ErrRefused = errors.New("link refused")

// Conn is an open link. One goroutine may send while another receives.
type Conn struct {
	// heard is when the other side last gave a sign, and extended when the deadline for the next was last moved. Only the
	// receiving goroutine uses them.
	heard, extended time.Time
	ws              *websocket.Conn
	// patience is how long the other side may be silent, or leave a frame unread.
	patience time.Duration
	// readLimit is the size of the largest frame that it takes.
	readLimit int64
	// buffer spares the usual small frame an allocation.
	buffer [bufferBytes]byte
}

// Send writes one frame.
func (c *Conn) Send(m proto.Message) error {
	frame, err := proto.Marshal(m)
	if err != nil {
		return err
	}
	return c.SendFrame(frame)
}

// SendFrame is Send for a message that is already encoded.
func (c *Conn) SendFrame(frame []byte) error {
	if err := c.ws.SetWriteDeadline(time.Now().Add(c.patience)); err != nil {
		return err
	}
	return c.ws.WriteMessage(websocket.BinaryMessage, frame)
}

// Receive reads one frame into m.
func (c *Conn) Receive(m proto.Message) error {
	if err := c.extendDeadline(); err != nil {
		return err
	}
	_, message, err := c.ws.NextReader()
	frame := bytes.NewBuffer(c.buffer[:0])
	if err == nil {
		_, err = frame.ReadFrom(message)
	}
	if errors.Is(err, websocket.ErrReadLimit) {
		return fmt.Errorf("a frame is past the limit of %d bytes", c.readLimit)
	}
	if err != nil {
		return err
	}
	if err := proto.Unmarshal(frame.Bytes(), m); err != nil {
		return fmt.Errorf("undecodable frame: %w", err)
	}
	return nil
}

// Ping keeps the link open. The worker's side calls it every PingInterval.
func (c *Conn) Ping() error {
	return c.ws.WriteControl(websocket.PingMessage, nil, time.Now().Add(c.patience))
}

// PingInterval is the time between pings.
func (c *Conn) PingInterval() time.Duration { return c.patience / 3 }

// Close also ends a Send or Receive that is under way.
func (c *Conn) Close() { _ = c.ws.Close() }

// extendDeadline gives the other side its full patience again. Moving the read deadline for each frame is costly on a busy
// link, so it is moved at most every 250 ms, and is set that much later to make up for it.
func (c *Conn) extendDeadline() error {
	const slack = 250 * time.Millisecond
	c.heard = time.Now()
	if c.heard.Sub(c.extended) < slack {
		return nil
	}
	c.extended = c.heard
	return c.ws.SetReadDeadline(c.heard.Add(c.patience + slack))
}

// AliveUntil says, after Receive has failed, until when the other side was there: until now, unless it has missed a ping.
func (c *Conn) AliveUntil() time.Time {
	if time.Since(c.heard) > c.PingInterval()*3/2 {
		return c.heard
	}
	return time.Now()
}

// newConn returns a link that has the limits of the handshake.
func newConn(ws *websocket.Conn) *Conn {
	ws.SetReadLimit(maxHandshakeBytes)
	return &Conn{ws: ws, patience: handshakeTimeout, readLimit: maxHandshakeBytes}
}

// finishHandshake switches from the limits of the handshake to those of an open link.
func (c *Conn) finishHandshake(patience time.Duration, readLimit int64) {
	c.patience = min(max(patience, minPatience), maxPatience)
	c.extended = time.Time{}
	c.readLimit = readLimit
	c.ws.SetReadLimit(readLimit)
	pong := c.ws.PingHandler()
	c.ws.SetPongHandler(func(string) error { return c.extendDeadline() })
	c.ws.SetPingHandler(func(data string) error { return errors.Join(c.extendDeadline(), pong(data)) })
}
