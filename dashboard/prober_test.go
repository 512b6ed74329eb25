package dashboard

import (
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"testing"
	"time"

	"github.com/muster/muster/internal/net/httpserve"
	"github.com/muster/muster/internal/testkit/rig"
	"github.com/muster/muster/job"
)

func TestAnAddressThatHasNeverAnsweredIsSilentOnlyWithProof(t *testing.T) {
	here, closed := rig.Must(os.Hostname()), rig.FreeAddress()
	loopback := netip.MustParseAddr("127.0.0.1")
	certificate := rig.Must(rig.Certificates(t).Load("tls"))
	secure := rig.Must(httpserve.Listen(t.Context(), "127.0.0.1:0", "", httpserve.Ports{}, certificate, loopback))
	defer secure.Start(http.NotFoundHandler(), 0, rig.Quiet())(false)
	gateway := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) }))
	defer gateway.Close()
	for process, want := range map[job.Leader]reach{
		{Address: closed, Host: here}:                           silent,
		{Address: closed, Host: "not-" + here}:                  outOfReach,
		{Address: gateway.Listener.Addr().String(), Host: here}: outOfReach,
		{Address: secure.Address, Host: here}:                   answering,
	} {
		p := prober{byAddress: map[string]*probed{process.Address: {first: time.Now().Add(-doubtTime)}}}
		if got := p.reach(process); got != want {
			t.Errorf("%v: got %v, want %v", process, got, want)
		}
		if got := new(prober).reach(process); (got == silent) == (want == answering) {
			t.Errorf("%v at first: got %v", process, got)
		}
	}
}
