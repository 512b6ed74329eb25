package dashboard

import (
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"testing"
	"time"

	"github.com/muster/muster/internal/testkit/rig"
	"github.com/muster/muster/job"
)

func TestAnAddressThatHasNeverAnsweredIsSilentOnlyWithProof(t *testing.T) {
	here, closed := rig.Must(os.Hostname()), rig.FreeAddress()
	secure := httptest.NewUnstartedServer(nil)
	secure.Config.ErrorLog = log.New(io.Discard, "", 0)
	secure.StartTLS()
	defer secure.Close()
	gateway := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) }))
	defer gateway.Close()
	for process, want := range map[job.Leader]reach{
		{Address: closed, Host: here}:                           silent,
		{Address: closed, Host: "not-" + here}:                  outOfReach,
		{Address: gateway.Listener.Addr().String(), Host: here}: outOfReach,
		{Address: secure.Listener.Addr().String(), Host: here}:  answering,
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
