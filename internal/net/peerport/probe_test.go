package peerport

import (
	"context"
	"io"
	"net"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/net/auth"
	"github.com/muster/muster/internal/net/httpserve"
	"github.com/muster/muster/internal/testkit/rig"
)

func endpoint(t *testing.T, secret, token string) *Endpoint {
	e := rig.Must(Listen([]byte(secret), token, time.Second, nil, httpserve.Ports{}, "", "0.0.0.0", "127.0.0.1"))
	t.Cleanup(e.Close)
	return e
}

func TestWhatCountsAsDeath(t *testing.T) {
	watcher, target := endpoint(t, "s", "watcher"), endpoint(t, "s", "target")
	dead := func(edit func(address, token, machine *string)) bool {
		process := proto.CloneOf(target.Process)
		edit(&process.ProbeAddress, &process.Token, &process.Machine)
		ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
		defer cancel()
		return watcher.AwaitDeath(ctx, process, false)
	}
	silent := rig.Must(net.Listen("tcp", "127.0.0.1:0"))
	defer silent.Close()
	for what, edit := range map[string]func(address, token, machine *string){
		"a live process":            func(_, _, _ *string) {},
		"silence":                   func(address, _, _ *string) { *address = silent.Addr().String() },
		"no probe port":             func(address, _, _ *string) { *address = "" },
		"another machine's refusal": func(address, _, machine *string) { *address, *machine = rig.FreeAddress(), "other" },
		"another machine's port":    func(_, token, machine *string) { *token, *machine = "earlier", "other" },
	} {
		if dead(edit) {
			t.Errorf("%s was taken for death", what)
		}
	}

	earlier := proto.CloneOf(target.Process)
	earlier.Token = "earlier"
	if !watcher.AwaitDeath(rig.Context(t), earlier, false) {
		t.Error("another process on the port was not taken for death")
	}
	time.AfterFunc(10*time.Millisecond, target.Close)
	if !watcher.AwaitDeath(rig.Context(t), target.Process, false) {
		t.Error("a closed port was not taken for death")
	}
}

func TestOnlyAWatcherWithTheSecretMayStay(t *testing.T) {
	target := endpoint(t, "s", "target")
	nonce := auth.Nonce()
	wrongProof := slices.Concat([]byte(magic), nonce, auth.Of([]byte("guess"), watcherProof, nonce))
	for _, challenge := range [][]byte{nil, []byte("GET / HTTP/1.1\r\n\r\n"), wrongProof} {
		conn := rig.Must(net.Dial("tcp", target.Process.GetProbeAddress()))
		defer conn.Close()
		conn.Write(challenge)
		defer func() {
			conn.SetReadDeadline(time.Now().Add(rig.Patience))
			_, err := io.Copy(io.Discard, conn)
			rig.OK(t, err)
		}()
	}
}
