package core

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/muster/muster/internal/model/goodput"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/testkit/rig"
	"github.com/muster/muster/job"
)

// play runs steps of the form "SECOND: LINE; LINE". Besides those of a scene, a line may be:
//
//	takeover | idle
//	hung TOKEN SILENCE | working TOKEN SPAN | earlier SPAN (the end in the line before) | hosted (the claim in the line before)
func (s *scene) play(steps string) {
	for step := range strings.Lines(strings.TrimSpace(steps)) {
		second, lines, _ := strings.Cut(strings.TrimSpace(step), ":")
		s.now = start.Add(rig.Must(time.ParseDuration(second + "s")))
		var in Inputs
		for line := range strings.SplitSeq(lines, ";") {
			words := strings.Fields(line)
			span, _ := time.ParseDuration(words[len(words)-1])
			switch words[0] {
			case "takeover":
				s.takeOver()
			case "hung":
				s.observe(&in, []string{"failed", words[1]})
				in.Attempts[len(in.Attempts)-1].Record.Result.Stall = &pb.Stall{SilentNanos: int64(span)}
			case "earlier":
				in.Attempts[len(in.Attempts)-1].EndedAt = s.now.Add(-span)
			case "hosted":
				in.Attempts[len(in.Attempts)-1].Record.Claim.Hosted = true
			case "working":
				status := &pb.Status{Progress: &pb.Progress{WorkingNanos: int64(span)}}
				in.Reports = append(in.Reports, Report{Token: words[1], Status: status})
			case "idle":
			default:
				s.observe(&in, words)
			}
		}
		s.step(in)
	}
}

func TestGoodputUnderEachPolicy(t *testing.T) {
	const joined = "0: claim a\n 10: claim b\n"
	const saved = joined + "50: saved a 1; saved b 1\n"
	for name, test := range map[string]struct {
		policy    job.Policy
		submitted bool
		steps     string
		// want is kept, lost, noticing, restarting and waiting.
		want string
	}{
		"no failure":    {steps: joined + "60: completed a\n 110: completed b", want: "100 0 0 0 10"},
		"still running": {steps: joined + "110: idle", want: "100 0 0 0 10"},
		"cancelled":     {steps: saved + "70: cancel\n 75: stopped a; stopped b", want: "40 20 0 0 15"},
		"fail":          {policy: job.Fail, steps: saved + "70: failed a\n 72: stopped b", want: "40 20 0 0 12"},
		"restart-all": {policy: job.RestartAll, want: "60 20 0 4 10", steps: saved + `70: failed a; claim c after=a
			74: stopped b; claim d after=b
			94: completed c; completed d`},
		"no checkpoint": {policy: job.RestartAll, want: "20 60 0 4 10", steps: joined + `70: failed a; claim c after=a
			74: stopped b; claim d after=b
			94: completed c; completed d`},
		"a hang, and slow starts": {policy: job.RestartAll, want: "52 5 15 9 13", steps: joined + `20: working a 7s
			50: saved a 1; saved b 1
			70: hung a 15s; claim c after=a
			74: hung b 19s; claim d after=b
			80: working c 1s
			85: working d 1s
			94: completed c; completed d`},
		"an expiry, and a late replacement": {policy: job.RestartAll, want: "60 10 10 2 38", steps: saved + `70: expired a
			72: stopped b; claim d after=b
			100: claim c
			120: completed c; completed d`},
		"saved on the way out": {policy: job.RestartAll, want: "80 0 0 4 10", steps: saved + `70: leaving a
			72: saved a 2; saved b 2
			74: left a; stopped b; claim c; claim d after=b
			94: completed c; completed d`},
		"restart-worker loses one worker's share": {want: "75.5 15 0 3.5 10", steps: saved + `70: failed a; claim c after=a
			71: answer b
			80: working c 4s
			86: failed c; claim d after=c
			87: answer b
			104: completed b; completed d`},
		"ignore": {policy: job.Ignore, want: "70 10 0 0 10", steps: saved + "70: failed a\n 71: answer b\n 90: completed b"},
		"a failure with no master": {policy: job.RestartAll, want: "60 20 30 4 10", steps: saved + `100: takeover; failed a; earlier 30s
			100: claim c after=a
			104: takeover; stopped b; claim d after=b
			124: completed c; completed d`},
		"an end with no master": {
			steps: joined + "500: takeover; completed a; earlier 400s; completed b; earlier 390s",
			want:  "100 0 0 0 400",
		},
		"a run that is killed and resumed": {want: "60 70 0 0 880", steps: `10: claim a; hosted; claim b; hosted
			50: saved a 1; saved b 1
			120: working a 0s
			990: takeover; expired a; expired b; claim c; claim d
			1010: completed c; completed d`},
		"pre-empted": {submitted: true, want: "20 30 0 5 65", steps: `20: admit 2; claim a; claim b
			20: idle
			50: evict
			55: stopped a; stopped b
			100: admit 2; claim c; claim d
			100: idle
			120: completed c; completed d`},
	} {
		s := newScene(job.Spec{Workers: 2, OnFailure: test.policy}, test.submitted)
		s.def.CreatedUnixMicros = start.UnixMicro()
		s.takeOver()
		s.play(test.steps)
		g := goodput.Public(s.def, s.stored.Head, true, s.now)
		got := fmt.Sprint(g.KeptSeconds, g.LostSeconds, g.NoticingSeconds, g.RestartingSeconds, g.WaitingSeconds)
		if got != test.want || g.WallSeconds != s.now.Sub(start).Seconds() {
			t.Errorf("%s: got %s of %v, want %s", name, got, g.WallSeconds, test.want)
		}
	}
}

func TestAJobThatAnEarlierVersionHasLedHasNoGoodput(t *testing.T) {
	s := newScene(job.Spec{Workers: 1}, false)
	s.play("0: claim a")
	s.stored.Head.Seq++
	s.play("10: takeover; completed a")
	if g := goodput.Public(s.def, s.stored.Head, true, s.now); g != nil {
		t.Errorf("got %+v", g)
	}
}
