package test

import (
	"io"
	"net"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/gorilla/websocket"

	"github.com/muster/muster/internal/testkit/rig"
	"github.com/muster/muster/job"
)

// request takes headers as name and value in turn.
func request(t testing.TB, method, url string, headers ...string) (*http.Response, string) {
	t.Helper()
	r := rig.Must(http.NewRequest(method, url, nil))
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
		if headers[i] == "Host" {
			r.Host = headers[i+1]
		}
	}
	response := rig.Must(http.DefaultTransport.RoundTrip(r))
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body) // a server that refuses an oversized request resets the connection
	return response, string(body)
}

func get(t testing.TB, url string, status int, headers ...string) string {
	t.Helper()
	response, body := request(t, http.MethodGet, url, headers...)
	if response.StatusCode != status {
		t.Fatalf("GET %s %q: %s, want %d: %s", url, headers, response.Status, status, body)
	}
	return body
}

func openFeed(t testing.TB, url string) *websocket.Conn {
	ws, _, err := websocket.DefaultDialer.Dial("ws"+strings.TrimPrefix(url, "http"), nil)
	rig.OK(t, err)
	t.Cleanup(func() { ws.Close() })
	ws.SetReadDeadline(time.Now().Add(rig.Patience))
	return ws
}

func TestRoutes(t *testing.T) {
	onBoth(t, func(c *cluster) {
		master, _ := c.running(1)
		pid, url := c.up(0, 1), urlOf(c, master)
		api := url + "/api/v1/jobs"
		c.eventually("the job is at rest", func() bool { return c.status().Workers[0].PID == pid })
		// Goodput and the running time move with the clock.
		timeless := func(status string) string {
			return regexp.MustCompile(`"goodput":\{.*?\}|"running_seconds":[\d.]+`).ReplaceAllString(status, "goodput")
		}
		equal(c, timeless(get(c, api+"/demo", 200)), timeless(c.muster("status", "--json").Expect(0).Out.String()))
		listed, summary := decode[struct{ Jobs []job.Summary }](c, get(c, api, 200)).Jobs, c.status().Summary
		listed[0].Goodput = summary.Goodput
		listed[0].RunningSeconds = summary.RunningSeconds
		equal(c, listed, []job.Summary{summary})
		page := func(query string) []job.Event {
			return decode[struct{ Events []job.Event }](c, get(c, api+"/demo/events"+query, 200)).Events
		}
		equal(c, page("?after=&type="), c.history())
		equal(c, page("?after=1&type=job_created,all_joined"), c.history()[3:])
		equal(c, page("?after=now"), []job.Event{})
		contains(c, get(c, url+"/", 200), "<title>Muster")
		contains(c, get(c, url+"/metrics", 200), `muster_workers{job_id="demo",state="running"} 1`,
			`muster_job_state{job_id="demo",state="running"} 1`)
		for line := range strings.Lines(get(c, url+"/metrics", 200)) {
			equal(c, line[0] == '#' || strings.HasPrefix(line, "muster_"), true)
		}
		for path, status := range map[string]int{
			"/healthz":                          200,
			"/readyz":                           200,
			"/nothing":                          404,
			"/api/v1/nothing":                   404,
			"/openapi.yaml":                     200,
			"/api/v1/jobs/other":                404,
			"/api/v1/jobs/demo/events?after=x":  400,
			"/api/v1/jobs/demo/events?after=99": 400,
			"/api/v1/jobs/demo/events?type=x":   400,
			"/api/v1/jobs/demo/events?after=0123456789abcdef:1": 404,
		} {
			get(c, url+path, status)
		}

		feed := openFeed(c, api+"/demo/events?after=2")
		c.fail(0, 1)
		c.complete(0, 2)
		var received []job.Event
		for {
			_, message, err := feed.ReadMessage()
			if err != nil {
				equal(c, websocket.IsCloseError(err, websocket.CloseNormalClosure), true)
				break
			}
			received = append(received, decode[job.Event](c, string(message)))
		}
		equal(c, received, c.history()[2:])
	})
}

func TestAMasterTellsItsViewersOfTheEndBeforeItExits(t *testing.T) {
	c := onEmbedded(t)
	leader, _ := c.running(1)
	var feeds []*websocket.Conn
	for _, master := range []*rig.Process{leader, c.master()} {
		feeds = append(feeds, openFeed(c, urlOf(c, master)+"/api/v1/jobs/demo/live"))
	}
	c.muster("cancel").Expect(0) // two commits in quick succession
	for _, feed := range feeds {
		var all []byte
		for _, message, err := feed.ReadMessage(); err == nil; _, message, err = feed.ReadMessage() {
			all = append(all, message...)
		}
		contains(c, string(all), `"state":"cancelled"`, `"type":"job_cancelled"`)
	}
}

func TestWhoMayUseHTTP(t *testing.T) {
	c := onEmbedded(t)
	const token = "0123456789abcdef"
	master := c.master("-n", "1", "--token-file", writeFile(c, "token", token+"\n"))
	url := urlOf(c, master)
	api, bearer := url+"/api/v1/jobs/demo", "Bearer "+token

	get(c, api, 200, "Host", "localhost:1")
	get(c, api, 403, "Host", "evil.example")
	get(c, api, 200, "Host", "muster.example", "Authorization", bearer)
	get(c, api, 403, "Origin", "http://evil.example", "Authorization", bearer)
	get(c, api, 401, "Authorization", "Bearer wrong")
	get(c, api, 401, "X-Forwarded-For", "192.0.2.1")
	get(c, url+"/healthz", 200, "X-Forwarded-For", "192.0.2.1")
	get(c, api, http.StatusRequestHeaderFieldsTooLarge, "X-Padding", strings.Repeat("x", 64<<10))
	if _, response, _ := websocket.DefaultDialer.Dial(
		"ws"+strings.TrimPrefix(api, "http")+"/events",
		http.Header{"Origin": {"http://evil.example"}},
	); response.StatusCode != 403 {
		t.Fatal(response.Status)
	}

	login, _ := request(c, http.MethodGet, url+"/?token="+token+"&job=demo")
	equal(c, login.Header.Get("Location"), "/?job=demo")
	cookie := login.Cookies()[0].Name + "=" + login.Cookies()[0].Value
	get(c, api, 200, "X-Forwarded-For", "192.0.2.1", "Cookie", cookie)

	for _, try := range []struct {
		status  int
		headers []string
	}{{401, nil}, {403, []string{"Cookie", cookie, "Origin", "http://127.0.0.1:1"}}, {200, []string{"Authorization", bearer}}} {
		equal(c, c.status().State, job.Forming)
		response, _ := request(c, http.MethodPost, api+"/cancel", try.headers...)
		equal(c, response.StatusCode, try.status)
	}
	master.Expect(1, "cancelled over HTTP")
}

func TestASilentConnectionIsDropped(t *testing.T) {
	c := onEmbedded(t)
	address := strings.TrimPrefix(urlOf(c, c.master("-n", "1")), "http://")
	c.await("master_elected")
	link := openFeed(c, "http://"+address+"/link")
	for _, conn := range []net.Conn{rig.Must(net.Dial("tcp", address)), rig.Must(net.Dial("tcp", c.zk.Servers)), link.NetConn()} {
		defer conn.Close()
		defer func() {
			conn.SetReadDeadline(time.Now().Add(rig.Patience))
			_, err := io.Copy(io.Discard, conn)
			rig.OK(c, err)
		}()
	}
}
