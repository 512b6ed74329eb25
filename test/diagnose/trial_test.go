package diagnose

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/muster/muster/internal/testkit/rig"
	"github.com/muster/muster/internal/zk/store"
	"github.com/muster/muster/job"
)

const timeout = 4 * time.Second

// trial is one job with one fault.
type trial struct {
	fault
	ranks, culprit, wrappers int
	pySpy                    bool
}

func (r trial) String() string {
	spy := map[bool]string{true: " with py-spy"}[r.pySpy]
	return fmt.Sprintf("%s in rank %d of %d on %d wrappers%s", r.name, r.culprit, r.ranks, r.wrappers, spy)
}

// env has none of the test's own PATH, on which py-spy might be.
func (r trial) env(t *testing.T) []string {
	path := []string{filepath.Dir(rig.Build(t, "cmd/muster")), filepath.Dir(rig.Tool(t, "pytorch", "python"))}
	if r.pySpy {
		path = append(path, filepath.Dir(rig.Tool(t, "py-spy", "py-spy")))
	}
	return []string{
		"PATH=" + strings.Join(path, string(os.PathListSeparator)),
		"FAULT=" + r.name,
		"CULPRIT=" + strconv.Itoa(r.culprit),
		"OMP_NUM_THREADS=1",
		"GLOO_SOCKET_IFNAME=lo",
	}
}

func script() string { return rig.Must(filepath.Abs("testdata/train.py")) }

// diagnosis is what Muster makes of a trial.
type diagnosis struct {
	cause job.Event
	why   string
	// late is how long after the first timeout the root cause was published.
	late time.Duration
}

func (r trial) underMuster(t *testing.T) diagnosis {
	env := append(r.env(t), "MUSTER_ZK="+rig.SharedServer(t, rig.Embedded), "MUSTER_ZK_ROOT=/"+store.RandomHex(6),
		"MUSTER_JOB=demo", "MUSTER_LISTEN=127.0.0.1:0")
	rules := []string{"master", "-n", strconv.Itoa(r.ranks), "--on-failure=restart-all", "--max-restarts=0"}
	switch r.watch {
	case byProgressTimeout:
		env = append(env, "REPORT=1")
		rules = append(rules, "--progress-timeout="+timeout.String(), "--first-progress-timeout=5m")
	case bySilenceTimeout:
		rules = append(rules, "--silence-timeout="+timeout.String(), "--first-progress-timeout=5m")
	case byCollectiveTimeout:
		env = append(env, fmt.Sprint("COLLECTIVE_TIMEOUT=", timeout.Seconds()))
	}
	muster := func(args ...string) *rig.Process {
		return rig.Start(t, env, append([]string{rig.Build(t, "cmd/muster")}, args...)...)
	}
	master := muster(rules...)
	var wrappers []*rig.Process
	for first, each := 0, r.ranks/r.wrappers; first < r.ranks; first += each {
		wrappers = append(wrappers, muster("worker", "--id", strconv.Itoa(first), "--procs", strconv.Itoa(each), "--", "python", script()))
	}
	// Many ranks take long to start, so that has a wait of its own.
	wrappers[0].Out.Await(t, "step 1 at")
	master.Expect(1)
	var d diagnosis
	rig.OK(t, json.Unmarshal([]byte(muster("events", "--json", "--type=root_cause").Expect(0).Out.String()), &d.cause))
	d.why = muster("why").Expect(0).Out.String()
	var reported []float64
	for _, wrapper := range wrappers {
		for _, found := range regexp.MustCompile(`step 4 at (\d+\.\d{3})`).FindAllStringSubmatch(wrapper.Expect(1).Out.String(), -1) {
			reported = append(reported, rig.Must(strconv.ParseFloat(found[1], 64)))
		}
		if strings.Contains(wrapper.Err.String(), "Fatal Python error: Aborted") && r.watch != byCollectiveTimeout {
			t.Errorf("a dump has reached the user's stderr:\n%s", wrapper.Err.String())
		}
	}
	d.late = d.cause.Time.Sub(time.UnixMilli(int64(1000 * slices.Min(reported))).Add(timeout))
	return d
}

// underTorchrun returns the rank that torchrun reports as the root cause, or -1. It has no timeout of its own, so gloo is given
// one. All ranks are on one node, since torchrun sees no further.
func (r trial) underTorchrun(t *testing.T) int {
	env := append(r.env(t), fmt.Sprint("COLLECTIVE_TIMEOUT=", timeout.Seconds()))
	p := rig.Start(t, env, rig.Tool(t, "pytorch", "torchrun"), "--nproc-per-node", strconv.Itoa(r.ranks),
		"--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1", script())
	p.Out.Await(t, "step 1 at")
	if r.nobody { // no rank waits for another, so nothing ever ends this job
		return -1
	}
	found := regexp.MustCompile(`(?s)Root Cause \(first observed failure\):.*?rank +: (\d+)`).FindStringSubmatch(p.Expect(1).Err.String())
	return rig.Must(strconv.Atoi(found[1]))
}

// grade is how good an answer is.
type grade string

const (
	right  grade = "right"
	silent grade = "no answer"
	wrong  grade = "wrong"
)

func (r trial) gradeMuster(cause job.Event) grade {
	switch {
	case cause.Undetermined && r.nobody, !cause.Undetermined && !r.nobody && *cause.Worker == r.culprit:
		return right
	case cause.Undetermined:
		return silent
	}
	return wrong
}

func (r trial) gradeTorchrun(rank int) grade {
	switch rank {
	case -1:
		return silent
	case r.culprit:
		return right
	}
	return wrong
}

// checkEvidence fails the test unless the right answer comes with the right reasons.
func (r trial) checkEvidence(t *testing.T, d diagnosis) {
	if !regexp.MustCompile(r.shows).MatchString(d.cause.Evidence) || r.hangs && !strings.Contains(d.why, d.cause.Evidence) {
		t.Errorf("the evidence %q does not match %q, or why lacks it:\n%s", d.cause.Evidence, r.shows, d.why)
	}
	if r.hangs && !strings.Contains(d.why, "    train (train.py:") {
		t.Errorf("why shows no stack:\n%s", d.why)
	}
}
