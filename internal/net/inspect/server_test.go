package inspect

import (
	"crypto/tls"
	"io"
	"net"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protodelim"

	"github.com/muster/muster/internal/net/auth"
	"github.com/muster/muster/internal/net/httpserve"
	"github.com/muster/muster/internal/net/peerport"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/testkit/rig"
)

func TestOnlyHoldersOfTheSecretGetALog(t *testing.T) {
	secret := []byte("secret")
	server := NewServer(secret, "p")
	server.Of(0).Begin(1, 4)
	server.Of(0).Log([]byte("private"))
	endpoint := rig.Must(peerport.Listen(secret, "p", time.Second, peerport.Services{Magic: server.Serve}, httpserve.Ports{}, "127.0.0.1"))
	defer endpoint.Close()
	fetch := func(secret []byte) (log string, err error) {
		err = Fetch(t.Context(), secret, endpoint.Process, &pb.ActivityRequest{}, func(a *pb.Activity) bool {
			log += string(a.GetLog())
			return true
		})
		return log, err
	}
	if log, err := fetch(secret); err != nil || log != "vate" {
		t.Fatal(log, err)
	}
	if log, err := fetch([]byte("guess")); err == nil || log != "" {
		t.Fatal(log, err)
	}

	// A caller that does not mind whom it talks to.
	careless := auth.TLS([]byte("guess"), tlsPurpose)
	careless.VerifyConnection = nil
	raw := rig.Must(net.Dial("tcp", endpoint.Process.GetProbeAddress()))
	defer raw.Close()
	io.WriteString(raw, Magic)
	conn := tls.Client(raw, careless)
	protodelim.MarshalTo(conn, &pb.ActivityRequest{Process: "p"})
	if answer, _ := io.ReadAll(conn); len(answer) > 0 {
		t.Fatalf("got %q", answer)
	}
}
