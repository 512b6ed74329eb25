package dashboard

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	"github.com/gorilla/websocket"

	"github.com/muster/muster/internal/text"
	"github.com/muster/muster/job"
)

const (
	maxFeeds = 1024
	// feedPatience is how long a viewer may leave a message unread before it is dropped. It can resume.
	feedPatience  = 30 * time.Second
	maxCloseBytes = 120
)

func (a *api) events(w http.ResponseWriter, r *http.Request) {
	if !websocket.IsWebSocketUpgrade(r) {
		a.json(a.eventPage)(w, r)
		return
	}
	select {
	case a.feeds <- struct{}{}:
		defer func() { <-a.feeds }()
	default:
		refuse(w, r, http.StatusServiceUnavailable, fmt.Sprintf("the limit of %d open event feeds is reached", maxFeeds))
		return
	}
	var q job.Query
	if err := a.read(r, func(ctx context.Context) (err error) { q, err = a.pinnedQuery(ctx, r); return err }); err != nil {
		fail(w, r, err)
		return
	}
	ws, err := (&websocket.Upgrader{HandshakeTimeout: readTimeout}).Upgrade(w, r, nil)
	if err != nil {
		return // Upgrade has answered
	}
	defer ws.Close()
	a.feed(r.Context(), ws, r.PathValue("id"), q)
}

// pinnedQuery fixes the job and the position before the upgrade. So a bad one gets an HTTP status, and
// "now" means no later than the moment at which the client sees the socket open.
func (a *api) pinnedQuery(ctx context.Context, r *http.Request) (job.Query, error) {
	q, err := queryOf(r)
	if err != nil {
		return q, err
	}
	id := r.PathValue("id")
	for _, err := range a.source.Events(ctx, id, job.Query{After: q.After, UID: q.UID}) {
		if err != nil {
			return q, err
		}
		break
	}
	summary, err := a.source.Summary(ctx, id)
	if q.After != nil && *q.After == job.Now {
		q.After = &summary.Seq
	}
	if q.UID == "" {
		q.UID = summary.UID
	}
	q.Follow = true
	return q, err
}

// feed sends one event per text message, and closes normally when the job has ended.
func (a *api) feed(ctx context.Context, ws *websocket.Conn, id string, q job.Query) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	ws.SetReadLimit(maxCloseBytes * 4)
	go func() {
		defer cancel()
		for {
			if _, _, err := ws.ReadMessage(); err != nil {
				return
			}
		}
	}()
	code, reason := websocket.CloseNormalClosure, "the job has ended"
	for event, err := range a.source.Events(ctx, id, q) {
		var message []byte
		if err == nil {
			message, err = json.Marshal(event)
		}
		if err != nil {
			code, reason = websocket.CloseTryAgainLater, text.Head(err.Error(), maxCloseBytes)
			break
		}
		if ws.SetWriteDeadline(time.Now().Add(feedPatience)) != nil || ws.WriteMessage(websocket.TextMessage, []byte(text.JSON(string(message)))) != nil {
			return
		}
	}
	_ = ws.WriteControl(websocket.CloseMessage, websocket.FormatCloseMessage(code, reason), time.Now().Add(time.Second))
}
