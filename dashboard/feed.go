package dashboard

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/gorilla/websocket"

	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/job"
)

const (
	// maxFeeds bounds the open WebSockets.
	maxFeeds = 1024
	// unreadTimeout is how long a viewer may leave a message unread before it is dropped. It can resume.
	unreadTimeout = 30 * time.Second
	// maxCloseBytes is about what a close frame holds of a reason.
	maxCloseBytes = 120
)

// viewer is the client of a WebSocket, which only listens.
type viewer struct{ ws *websocket.Conn }

func (v viewer) send(message *websocket.PreparedMessage) error {
	if err := v.ws.SetWriteDeadline(time.Now().Add(unreadTimeout)); err != nil {
		return err
	}
	return v.ws.WritePreparedMessage(message)
}

// prepare encodes a value once, for any number of viewers.
func prepare(value any) *websocket.PreparedMessage {
	message, _ := websocket.NewPreparedMessage(websocket.TextMessage, encode(value)) // it only writes to memory
	return message
}

// feed opens a WebSocket route. It checks the request while an HTTP status can still refuse it, and returns the
// function that then serves the socket.
type feed func(context.Context, *http.Request) (serve func(context.Context, viewer) error, err error)

// upgradable serves a route as a feed if the client asks for a WebSocket. The socket closes normally when
// the feed has no more, and otherwise with the reason.
func (a *api) upgradable(ordinary http.HandlerFunc, open feed) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if !websocket.IsWebSocketUpgrade(r) {
			ordinary(w, r)
			return
		}
		select {
		case a.feeds <- struct{}{}:
			defer func() { <-a.feeds }()
		default:
			refuse(w, r, http.StatusServiceUnavailable, fmt.Sprintf("the limit of %d open feeds is reached", maxFeeds))
			return
		}
		var serve func(context.Context, viewer) error
		err := a.read(r, func(ctx context.Context) (err error) {
			serve, err = open(ctx, r)
			return err
		})
		if err != nil {
			fail(w, r, err)
			return
		}
		sameOrigin := func(r *http.Request) bool { return !crossOrigin(r) }
		upgrader := websocket.Upgrader{HandshakeTimeout: readTimeout, CheckOrigin: sameOrigin}
		ws, err := upgrader.Upgrade(w, r, nil)
		if err != nil {
			return // Upgrade has answered
		}
		viewer{ws}.run(r.Context(), serve)
	}
}

// run serves a viewer until the feed ends or the viewer goes, and then closes the socket.
func (v viewer) run(ctx context.Context, serve func(context.Context, viewer) error) {
	defer v.ws.Close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	v.ws.SetReadLimit(maxCloseBytes * 4)
	// Only a read notices that the viewer has gone.
	go func() {
		defer cancel()
		for {
			if _, _, err := v.ws.ReadMessage(); err != nil {
				return
			}
		}
	}()
	goodbye := websocket.FormatCloseMessage(websocket.CloseNormalClosure, "")
	if err := serve(ctx, v); err != nil {
		goodbye = websocket.FormatCloseMessage(websocket.CloseTryAgainLater, text.Head(err.Error(), maxCloseBytes))
	}
	_ = v.ws.WriteControl(websocket.CloseMessage, goodbye, time.Now().Add(time.Second))
}

// onlyWebSocket answers an ordinary request for a route that is only a feed.
func onlyWebSocket(context.Context, *http.Request) (any, error) {
	return nil, fault.New(job.ErrInvalid, "this route is a WebSocket")
}

// eventFeed is the feed of a job's events, one in each message.
func (a *api) eventFeed(ctx context.Context, r *http.Request) (func(context.Context, viewer) error, error) {
	q, err := a.pinnedQuery(ctx, r)
	q.Follow = true
	return func(ctx context.Context, v viewer) error {
		for event, err := range a.source.Events(ctx, r.PathValue("id"), q) {
			if err == nil {
				err = v.send(prepare(event))
			}
			if err != nil {
				return err
			}
		}
		return nil
	}, err
}

// pinnedQuery fixes the job and the position before the response starts. So a bad one gets an HTTP status,
// and "now" means no later than the moment at which the client sees the socket open.
func (a *api) pinnedQuery(ctx context.Context, r *http.Request) (job.EventQuery, error) {
	q, err := queryOf(r)
	if err != nil {
		return q, err
	}
	id := r.PathValue("id")
	for _, err := range a.source.Events(ctx, id, job.EventQuery{After: q.After, UID: q.UID}) {
		if err != nil {
			return q, err
		}
		break
	}
	summary, err := a.source.Summary(ctx, id)
	if q.After != nil && *q.After == job.AfterNow {
		q.After = &summary.Seq
	}
	if q.UID == "" {
		q.UID = summary.UID
	}
	return q, err
}
