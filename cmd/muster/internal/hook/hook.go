// Package hook hands events to a command or a webhook, at least once each, and remembers how far it came.
// It serves muster events. The hooks of a submitted job are another thing, which an agent runs.
//
// It may use report/query, base and job.
package hook

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/sirupsen/logrus"

	"github.com/muster/muster/internal/base/notify"
	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/job"
)

// maxAnswerBytes is how much of a webhook's answer is read, so that the connection can be used again.
const maxAnswerBytes = 64 << 10

// Hooks are the receivers of events. Either may be empty.
type Hooks struct {
	// Command is for the shell. An event reaches it only on its standard input.
	Command string
	// URL gets each event as the body of a POST, with the field text added.
	URL string
	// Retries is how often a failed delivery is tried again, and Timeout the limit on each try.
	Retries int
	Timeout time.Duration
	Log     logrus.FieldLogger
	// AllJobs means that the events are those of many jobs, so that no number says where to go on.
	AllJobs bool
}

// Deliver returns nil once every receiver has accepted the event, whose JSON is body.
func (h Hooks) Deliver(ctx context.Context, event job.Event, body []byte) error {
	if h.Command != "" {
		if err := h.retry(ctx, "--exec", event, func(ctx context.Context) error { return h.run(ctx, body) }); err != nil {
			return err
		}
	}
	if h.URL == "" {
		return nil
	}
	posted, err := webhookBody(event)
	if err != nil {
		return err
	}
	return h.retry(ctx, "--webhook", event, func(ctx context.Context) error { return h.post(ctx, event, posted) })
}

// webhookBody is the event with a line for people in "text", without which Slack refuses it.
func webhookBody(event job.Event) ([]byte, error) {
	// Slack reads <…> as a link or a mention, and the line may hold a worker's own words.
	escaper := strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;")
	line := escaper.Replace(text.Line(fmt.Sprintf("job %s: %s", event.Job, event)))
	var body strings.Builder
	encoder := json.NewEncoder(&body)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(struct {
		job.Event
		Text string `json:"text"`
	}{event, line})
	return []byte(text.JSON(body.String())), err
}

// retry calls try until it succeeds, fails for good, or has used up the retries. Messages call the hook by name.
func (h Hooks) retry(ctx context.Context, name string, event job.Event, try func(context.Context) error) error {
	tryInTime := func() (struct{}, error) {
		bounded, cancel := context.WithTimeoutCause(ctx, h.Timeout, fmt.Errorf("no result within %s (--hook-timeout)", h.Timeout))
		defer cancel()
		err := try(bounded)
		if err != nil && bounded.Err() != nil {
			err = context.Cause(bounded)
		}
		return struct{}{}, err
	}
	warn := func(err error, wait time.Duration) {
		h.Log.Warnf("%s failed on event %d: %v; trying again in %s", name, event.Seq, err, wait.Round(time.Millisecond))
	}
	_, err := backoff.Retry(ctx, tryInTime,
		backoff.WithBackOff(notify.Backoff(200*time.Millisecond, 30*time.Second)),
		backoff.WithMaxTries(uint(h.Retries)+1),
		backoff.WithMaxElapsedTime(0),
		backoff.WithNotify(warn))
	if err != nil && h.AllJobs {
		return fmt.Errorf("%s failed on event %d of job %s: %w; to go on from there, use the same --cursor-file",
			name, event.Seq, event.Job, err)
	}
	if err != nil {
		return fmt.Errorf("%s failed on event %d: %w; to go on from there, use --after %d or the same --cursor-file",
			name, event.Seq, err, event.Seq-1)
	}
	return nil
}

// run gives the event to the command. A command that the shell cannot start is not tried again.
func (h Hooks) run(ctx context.Context, body []byte) error {
	const cannotRun, notFound = 126, 127 // the shell's own exit codes
	command := exec.CommandContext(ctx, "/bin/sh", "-c", h.Command)
	command.Stdin = bytes.NewReader(body)
	command.Stdout = os.Stdout
	command.Stderr = os.Stderr
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	command.Cancel = func() error { return syscall.Kill(-command.Process.Pid, syscall.SIGKILL) }
	err := command.Run()
	if code := command.ProcessState.ExitCode(); code == cannotRun || code == notFound {
		return backoff.Permanent(err)
	}
	return err
}

// post sends the event to the webhook. A refusal is tried again only if its status says that this may help.
func (h Hooks) post(ctx context.Context, event job.Event, body []byte) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, h.URL, bytes.NewReader(body))
	if err != nil {
		return backoff.Permanent(withoutURL(err))
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Idempotency-Key", fmt.Sprintf("%s:%d", event.JobUID, event.Seq))
	// Following a redirect would turn the POST into a GET, and lose the event.
	client := http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	response, err := client.Do(request)
	if err != nil {
		return withoutURL(err)
	}
	defer response.Body.Close()
	answer, _ := io.ReadAll(io.LimitReader(response.Body, maxAnswerBytes)) // the status is what counts
	err = fmt.Errorf("the server answered %s", response.Status)
	// Slack names the cause in one word. A longer answer may repeat the URL, and so its secret.
	if word := bytes.TrimSpace(answer); regexp.MustCompile(`^[a-z_]{1,64}$`).Match(word) {
		err = fmt.Errorf("%w (%s)", err, word)
	}
	status := response.StatusCode
	switch {
	case status/100 == 2:
		return nil
	case status >= 500, status == http.StatusTooManyRequests, status == http.StatusRequestTimeout:
		return err
	}
	return backoff.Permanent(err)
}

// withoutURL keeps the secret in a webhook's path out of logs.
func withoutURL(err error) error {
	if failed, ok := errors.AsType[*url.Error](err); ok {
		return failed.Err
	}
	return err
}
