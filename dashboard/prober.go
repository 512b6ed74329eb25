package dashboard

import (
	"context"
	"maps"
	"net/http"
	"net/url"
	"sync"
	"time"
)

const (
	// An address that has never answered may be out of this server's reach. It counts as silent only for doubtTime, after which
	// ZooKeeper would have noticed a death.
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

// probed is what is known of one address. The prober's mutex guards it.
type probed struct {
	first, latest time.Time
	// answer waits for the latest probe, and says whether that was answered.
	answer       func() bool
	everAnswered bool
}

// silent reports whether an address should answer, and does not. It takes at most answerTimeout.
func (p *prober) silent(address string) bool {
	known, answer := p.probe(address)
	answered := answer()
	p.mu.Lock()
	defer p.mu.Unlock()
	known.everAnswered = known.everAnswered || answered
	return !answered && (known.everAnswered || time.Since(known.first) < doubtTime)
}

// probe returns a recent probe of an address, or a new one.
func (p *prober) probe(address string) (*probed, func() bool) {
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
		known.answer = sync.OnceValue(func() bool { return answers(address) })
	}
	return known, known.answer
}

// answers asks an address for /healthz, with no token. A server that speaks TLS refuses that with a status, which will do.
func answers(address string) bool {
	ctx, cancel := context.WithTimeout(context.Background(), answerTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, (&url.URL{Scheme: "http", Host: address, Path: "/healthz"}).String(), nil)
	if err != nil {
		return false
	}
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return false
	}
	_ = response.Body.Close()
	return response.StatusCode < http.StatusInternalServerError // a proxy answers for a server that does not
}
