package dashboard

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/muster/muster/job"
)

const (
	// An address that has never answered may be out of this server's reach. Unless its host refuses the connection, it counts
	// as silent only for doubtTime, after which ZooKeeper would usually have noticed a death.
	doubtTime = 15 * time.Second
	// probeAge is for how long one probe serves all who ask, and probeMemory how long an address is remembered.
	probeAge    = 300 * time.Millisecond
	probeMemory = time.Hour
)

// prober finds out whether masters and schedulers answer. One that has died stays on record until its session expires, which
// is too long for a page to show it as leading. The zero prober is ready, and safe for concurrent use.
type prober struct {
	mu        sync.Mutex
	byAddress map[string]*probed
}

// reach is what a probe has shown of a master or a scheduler.
type reach int

const (
	// outOfReach means that this server cannot tell, so that ZooKeeper's record must do.
	outOfReach reach = iota
	answering
	silent
)

// probed is what is known of one address. The prober's mutex guards it.
type probed struct {
	first, latest time.Time
	// answer waits for the latest probe, and returns its error.
	answer       func() error
	everAnswered bool
}

// reach probes a process, whose Host may be unknown. It takes at most answerTimeout.
func (p *prober) reach(process job.Leader) reach {
	known, answer := p.probe(process.Address)
	err := answer()
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case err == nil:
		known.everAnswered = true
		return answering
	case known.everAnswered, time.Since(known.first) < doubtTime, errors.Is(err, syscall.ECONNREFUSED) && !onOthersLoopback(process):
		return silent
	}
	return outOfReach
}

// onOthersLoopback reports whether a process's address may mean something else on this host than on its own.
func onOthersLoopback(process job.Leader) bool {
	here, _ := os.Hostname() // without one, no host is this one
	address, err := netip.ParseAddrPort(process.Address)
	return err == nil && address.Addr().IsLoopback() && process.Host != here
}

// probe returns a recent probe of an address, or a new one.
func (p *prober) probe(address string) (*probed, func() error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	known := p.byAddress[address]
	if known == nil {
		if p.byAddress == nil {
			p.byAddress = map[string]*probed{}
		}
		maps.DeleteFunc(p.byAddress, func(_ string, old *probed) bool { return time.Since(old.latest) > probeMemory })
		known = &probed{first: time.Now()}
		p.byAddress[address] = known
	}
	if time.Since(known.latest) > probeAge {
		known.latest = time.Now()
		known.answer = sync.OnceValue(func() error { return askHealth(address) })
	}
	return known, known.answer
}

// askHealth asks an address for /healthz, with no token. A server that speaks TLS hangs up on that, and gets a handshake instead.
func askHealth(address string) error {
	ctx, cancel := context.WithTimeout(context.Background(), answerTimeout)
	defer cancel()
	target := url.URL{Scheme: "http", Host: address, Path: "/healthz"}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, target.String(), nil)
	if err != nil {
		return err
	}
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	if errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) {
		return shakeHands(ctx, address)
	}
	if err != nil {
		return err
	}
	_ = response.Body.Close()
	if response.StatusCode >= http.StatusInternalServerError { // a proxy answers for a server that does not
		return errors.New(response.Status)
	}
	return nil
}

// shakeHands opens a TLS connection, and closes it at once.
func shakeHands(ctx context.Context, address string) error {
	//nolint:gosec // nothing is sent or read, so any certificate will do
	dialer := tls.Dialer{Config: &tls.Config{InsecureSkipVerify: true}}
	conn, err := dialer.DialContext(ctx, "tcp", address)
	if err == nil {
		_ = conn.Close()
	}
	return err
}
