package httpserve

import (
	"io"
	"net"
	"net/http"
	"net/netip"
	"testing"

	"github.com/muster/muster/internal/testkit/rig"
)

// A request to cancel a job ends the server that is answering it.
func TestARequestThatEndsTheServerIsStillAnswered(t *testing.T) {
	t.Parallel()
	for range 300 {
		listener := rig.Must(Listen(t.Context(), "127.0.0.1:0", "", Ports{}, nil, netip.Addr{}))
		asked := make(chan struct{})
		stop := listener.Start(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			close(asked)
			io.WriteString(w, "cancelled")
		}), 0, rig.Quiet())
		conn := rig.Must(net.Dial("tcp", listener.Address))
		io.WriteString(conn, "POST /cancel HTTP/1.0\r\n\r\n")
		<-asked
		stop(true)
		answer, _ := io.ReadAll(conn)
		conn.Close()
		if len(answer) == 0 {
			t.Fatal("the connection was closed without an answer")
		}
	}
}
