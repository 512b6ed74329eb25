package dashboard

import (
	"crypto/sha256"
	"crypto/subtle"
	"encoding/hex"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
)

// guard decides who may read and who may act.
type guard struct {
	Options
	// cookie is the name of the cookie that holds the token. It derives from the token,
	// because browsers share cookies between the ports of a host.
	cookie string
	// fingerprint lets a page tell a server that shares its token from a stranger on the same address.
	fingerprint string
}

func newGuard(options Options) guard {
	hash := sha256.Sum256([]byte("cookie " + options.Token))
	return guard{Options: options, cookie: "muster_" + hex.EncodeToString(hash[:2]), fingerprint: hex.EncodeToString(hash[2:8])}
}

// reading guards a route that only reads, which needs no token over loopback.
func (g guard) reading(next http.Handler) http.Handler { return g.check(next, true) }

// acting guards a route that changes something, which always needs the token.
func (g guard) acting(next http.Handler) http.Handler { return g.check(next, false) }

// check passes a request on if it has the token or needs none, and otherwise refuses it.
func (g guard) check(next http.Handler, freeOnLoopback bool) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		token := g.presented(r)
		valid := g.Token != "" && subtle.ConstantTimeCompare([]byte(token), []byte(g.Token)) == 1
		free := token == "" && freeOnLoopback && overLoopback(r)
		switch {
		case crossOrigin(r):
			refuse(w, r, http.StatusForbidden, "requests from other sites are refused")
		case free && !g.knownHost(r.Host):
			// Otherwise a site could point its own name at 127.0.0.1 and read the job.
			refuse(w, r, http.StatusForbidden, "unknown Host; use this server's address, or send the token")
		case !valid && !free:
			g.demandToken(w, r)
		case valid && r.URL.Path == "/" && r.URL.Query().Has("token"):
			g.moveTokenToCookie(w, r)
		default:
			next.ServeHTTP(w, r)
		}
	})
}

// demandToken refuses a request for its token. A browser gets the page, which then asks for it.
func (g guard) demandToken(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("WWW-Authenticate", `Bearer realm="muster"`)
	if r.URL.Path == "/" && strings.Contains(r.Header.Get("Accept"), "text/html") {
		page, _ := static.ReadFile("static/index.html") // the name is a constant
		w.Header().Set("Content-Type", "text/html; charset=utf-8")
		w.WriteHeader(http.StatusUnauthorized)
		_, _ = w.Write(page)
		return
	}
	// A stranger is not told the job's ID.
	refuse(w, r, http.StatusUnauthorized, "the token is missing or wrong. A program such as Prometheus sends it in the header "+
		"Authorization: Bearer TOKEN. "+g.tokenAdvice("ID"))
}

// tokenAdvice says where the token is to be had.
func (g guard) tokenAdvice(id string) string {
	switch {
	case g.Token == "":
		return "This server has no token, so it can only be read, and only from its own host."
	case !g.TokenIsDerived:
		return "It is the one in this server's --token-file or MUSTER_TOKEN. " +
			"Without those, muster dashboard prints its own to its terminal."
	case g.Job == "":
		return "To get it, run: muster url"
	}
	return "To get it, run: muster url --job " + id
}

// access tells the page what it may do, and how to complete the commands that it suggests. It echoes a valid token, which the page
// takes along to a standby.
func (a *api) access(g guard) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		token := g.presented(r)
		if token != "" && r.URL.Query().Has("remember") {
			g.setCookie(w, r)
		}
		writeJSON(w, http.StatusOK, map[string]any{
			"proxied":      proxied(r),
			"token":        token,
			"job":          g.Job,
			"fingerprint":  g.fingerprint,
			"token_advice": g.tokenAdvice(g.Job),
			"flags":        a.store.Flags(),
			"read_flags":   a.store.ReadFlags(),
			"reopen":       a.store.Reopen(),
		})
	}
}

// health answers that the process runs. Any origin may ask, so that a page can look for a standby by its fingerprint.
func (g guard) health(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Access-Control-Allow-Origin", "*")
	w.Header().Set("Access-Control-Expose-Headers", "Muster-Fingerprint")
	w.Header().Set("Muster-Fingerprint", g.fingerprint)
	plain(w, http.StatusOK, "ok")
}

// presented returns the token that a request carries in its header, its query or its cookie, in that order.
func (g guard) presented(r *http.Request) string {
	if token, ok := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer "); ok {
		return token
	}
	if token := r.URL.Query().Get("token"); token != "" {
		return token
	}
	if cookie, err := r.Cookie(g.cookie); err == nil {
		token, _ := url.QueryUnescape(cookie.Value) // a broken value counts as none
		return token
	}
	return ""
}

func (g guard) setCookie(w http.ResponseWriter, r *http.Request) {
	http.SetCookie(w, &http.Cookie{ //nolint:gosec // Secure is set where there is TLS
		Name:     g.cookie,
		Value:    url.QueryEscape(g.Token),
		Path:     "/",
		HttpOnly: true,
		Secure:   r.TLS != nil || r.Header.Get("X-Forwarded-Proto") == "https",
		SameSite: http.SameSiteLaxMode,
	})
}

// moveTokenToCookie takes the token out of the address bar, where it would be copied and shared.
func (g guard) moveTokenToCookie(w http.ResponseWriter, r *http.Request) {
	g.setCookie(w, r)
	target := "/"
	if proxied(r) { // the proxy may serve the page below a path
		target = "./"
	}
	query := r.URL.Query()
	query.Del("token")
	w.Header().Set("Location", (&url.URL{Path: target, RawQuery: query.Encode()}).String())
	w.WriteHeader(http.StatusSeeOther)
}

// overLoopback reports whether a request comes from this machine. One that a proxy here passes on from elsewhere does
// not.
func overLoopback(r *http.Request) bool {
	remote, err := netip.ParseAddrPort(r.RemoteAddr)
	return err == nil && remote.Addr().IsLoopback() && !proxied(r)
}

func proxied(r *http.Request) bool {
	return r.Header.Get("X-Forwarded-For") != "" || r.Header.Get("Forwarded") != ""
}

// knownHost reports whether a Host header is an IP address, localhost or one of the allowed names.
func (g guard) knownHost(header string) bool {
	host, _, err := net.SplitHostPort(header)
	if err != nil {
		host = strings.Trim(header, "[]")
	}
	if _, err := netip.ParseAddr(host); err == nil {
		return true
	}
	isHost := func(known string) bool { return strings.EqualFold(host, known) }
	return isHost("localhost") || slices.ContainsFunc(g.Hosts, isHost)
}

// crossOrigin reports whether a browser sends the request for a page of another site. A proxy that replaces the Host names the
// browser's in X-Forwarded-Host, which no page can set.
func crossOrigin(r *http.Request) bool {
	origin := r.Header.Get("Origin")
	if origin == "" {
		return false
	}
	parsed, err := url.Parse(origin)
	if err != nil || parsed.Host == "" {
		return true
	}
	return !strings.EqualFold(parsed.Host, r.Host) && !strings.EqualFold(parsed.Host, r.Header.Get("X-Forwarded-Host"))
}

// withSafetyHeaders keeps browsers from caching, framing or reinterpreting any answer.
func withSafetyHeaders(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		// The page may call other addresses, to find a standby when its own master has gone.
		header.Set("Content-Security-Policy",
			"default-src 'self'; connect-src 'self' http: https:; img-src 'self' data:; base-uri 'none'; frame-ancestors 'none'")
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Referrer-Policy", "same-origin")
		header.Set("Cache-Control", "no-store")
		next.ServeHTTP(w, r)
	})
}
