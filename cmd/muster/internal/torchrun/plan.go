package torchrun

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"net"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/pflag"
	"golang.org/x/sys/unix"

	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/internal/runner/wrapper"
	"github.com/muster/muster/job"
)

// staticJoinTimeout is torchrun's with the static backend. With the others it is 10 minutes, like Muster's own.
const staticJoinTimeout = 15 * time.Minute

// Plan is what a command line asks of this node.
type Plan struct {
	// MinNodes and MaxNodes are the job's size, and Procs the number of workers on each node.
	MinNodes, MaxNodes, Procs int
	// Job is the ID that --rdzv-id gives, or "".
	Job string
	// SharedJob is an ID at which all nodes arrive without one. It is "" for a single node.
	SharedJob string
	// FirstWorker is the number of this node's first worker, or nil if any will do.
	FirstWorker *int
	// Command is what each worker runs.
	Command []string
	// Advertise is this node's address, or "".
	Advertise string
	// StopSignals stop the workers, as SIGTERM and SIGINT always do.
	StopSignals []syscall.Signal
	// Notes tell the user, a line each, what has no effect and what has been chosen for them.
	Notes []string

	given               given
	static              bool
	runID, role         string
	joinTimeout, settle time.Duration
	// env is added to each command's environment.
	env    []string
	output outputOptions
}

// given reads the flags that Parse has set.
type given struct {
	flags  *pflag.FlagSet
	getenv func(string) string
}

func (g given) has(name string) bool    { return g.flags.Changed(name) }
func (g given) text(name string) string { return g.flags.Lookup(name).Value.String() }
func (g given) on(name string) bool     { return g.text(name) == "true" }

// NewPlan reads the flags that Parse has set. To count GPUs it asks PyTorch, which takes seconds. Its errors are those at which
// torchrun exits with 1.
func NewPlan(ctx context.Context, flags *pflag.FlagSet, script []string, getenv func(string) string) (p *Plan, err error) {
	g := given{flags: flags, getenv: getenv}
	p = &Plan{given: g, role: g.text("role"), Advertise: g.text("local-addr")}
	p.static = g.text("rdzv-backend") == "static" && !g.on("standalone")
	if err := cmp.Or(p.readNodes(), p.readTimeouts(), p.readOutput()); err != nil {
		return nil, err
	}
	if p.Command, err = command(g, script); err != nil {
		return nil, err
	}
	if p.Procs, err = countWorkers(ctx, g); err != nil {
		return nil, err
	}
	if p.Procs < 1 || p.Procs > wrapper.MaxProcs {
		return nil, fmt.Errorf("--nproc-per-node comes to %d; a node runs from 1 to %d workers", p.Procs, wrapper.MaxProcs)
	}
	if err := cmp.Or(p.readNodeRank(), p.readMaster()); err != nil {
		return nil, err
	}
	p.readIDs(script)
	p.readSignals()
	for _, o := range options() {
		if o.ignored != "" && g.has(o.name) {
			p.ignore("--"+o.name, o.ignored)
		}
	}
	if p.Procs > 1 && getenv("OMP_NUM_THREADS") == "" {
		p.Notes = append(p.Notes, "OMP_NUM_THREADS is 1 for each worker, so that they do not crowd each other; set it to choose another")
	}
	return p, nil
}

func (p *Plan) ignore(what, why string) {
	p.Notes = append(p.Notes, text.Line(what)+" has no effect: "+why)
}

func (p *Plan) readNodes() error {
	value := p.given.text("nnodes")
	least, most, isRange := strings.Cut(value, ":")
	if !isRange {
		most = least
	}
	// What is no number is refused like 0.
	p.MinNodes, _ = strconv.Atoi(strings.TrimSpace(least))
	p.MaxNodes, _ = strconv.Atoi(strings.TrimSpace(most))
	if p.MinNodes < 1 || p.MinNodes > p.MaxNodes || p.MaxNodes > job.MaxWorkers {
		return fmt.Errorf("bad --nnodes %q: write N or MIN:MAX, from 1 to %d, as in 2:4", value, job.MaxWorkers)
	}
	if p.given.on("standalone") {
		if p.MinNodes > 1 {
			return fmt.Errorf("--standalone is for one node, and --nnodes is %s; leave one out", value)
		}
		p.MaxNodes = 1
	}
	return nil
}

// readTimeouts takes from --rdzv-conf what Muster has too.
func (p *Plan) readTimeouts() error {
	if p.static {
		p.joinTimeout = staticJoinTimeout
	}
	conf := strings.TrimSpace(p.given.text("rdzv-conf"))
	if conf == "" {
		return nil
	}
	timeouts := map[string]*time.Duration{"timeout": &p.joinTimeout, "join_timeout": &p.joinTimeout, "last_call_timeout": &p.settle}
	var unused []string
	for pair := range strings.SplitSeq(conf, ",") {
		key, value, _ := strings.Cut(pair, "=")
		key, value = strings.TrimSpace(key), strings.TrimSpace(value)
		seconds, err := strconv.ParseInt(value, 10, 32)
		switch {
		case key == "" || value == "":
			return fmt.Errorf("bad --rdzv-conf: %q is not of the form KEY=VALUE", pair)
		case timeouts[key] == nil:
			unused = append(unused, key)
		case err != nil || seconds < 1:
			return fmt.Errorf("bad --rdzv-conf: %s is %q; give whole seconds, from 1", key, value)
		default:
			*timeouts[key] = time.Duration(seconds) * time.Second
		}
	}
	if len(unused) > 0 {
		p.ignore("--rdzv-conf "+strings.Join(unused, ", "), "ZooKeeper holds the rendezvous; see --session-timeout")
	}
	return nil
}

// readNodeRank pins this node's workers to their numbers where torchrun would.
func (p *Plan) readNodeRank() error {
	if !p.given.has("node-rank") {
		return nil
	}
	rank, _ := strconv.Atoi(strings.TrimSpace(p.given.text("node-rank"))) // Parse has checked it
	switch {
	case !p.static:
		p.ignore("--node-rank", "as under torchrun, it counts only with the static backend")
	case rank < 0 || rank >= p.MaxNodes:
		return fmt.Errorf("--node-rank is %d, and with --nnodes %s it must be from 0 to %d", rank, p.given.text("nnodes"), p.MaxNodes-1)
	default:
		p.FirstWorker = new(rank * p.Procs)
	}
	return nil
}

// readMaster sets MASTER_ADDR and MASTER_PORT where they are given, and can be right.
func (p *Plan) readMaster() error {
	g := p.given
	if !p.static {
		for _, name := range []string{"master-addr", "master-port"} {
			if g.has(name) {
				p.ignore("--"+name, "as under torchrun, it counts only with the static backend")
			}
		}
		if g.has("rdzv-endpoint") || g.has("rdzv-backend") {
			p.ignore("the rendezvous backend, with any endpoint,", "Muster holds the rendezvous itself")
		}
		return nil
	}
	host, port := strings.Trim(g.text("master-addr"), "[]"), strings.TrimSpace(g.text("master-port"))
	if endpoint := strings.TrimSpace(g.text("rdzv-endpoint")); endpoint != "" {
		var err error
		if host, port, err = net.SplitHostPort(endpoint); err != nil {
			return fmt.Errorf("bad --rdzv-endpoint %q: with the static backend, write HOST:PORT", endpoint)
		}
	}
	if number, err := strconv.ParseUint(port, 10, 16); port != "" && err != nil {
		return fmt.Errorf("the master's port is %q; give one from 1 to 65535, or leave it out for a free one", port)
	} else if number != 0 {
		p.env = append(p.env, fmt.Sprint("MASTER_PORT=", number))
	}
	switch {
	case host == "":
	case p.MaxNodes == 1 || p.FirstWorker != nil && p.MinNodes == p.MaxNodes:
		p.env = append(p.env, "MASTER_ADDR="+host)
	default:
		p.ignore("the master's address "+host, "without --node-rank, or with MIN:MAX, any node may hold rank 0")
	}
	return nil
}

// readIDs works out the job's ID, and what commands see as TORCHELASTIC_RUN_ID.
func (p *Plan) readIDs(script []string) {
	g := p.given
	p.runID = g.text("rdzv-id")
	switch {
	case g.on("standalone"):
		if g.has("rdzv-id") {
			p.ignore("--rdzv-id", "as under torchrun, --standalone makes one up; name the job with --job")
		}
		p.runID = newUUID()
	case p.runID == "":
		p.runID = newUUID()
	case p.runID != "none":
		p.Job = asName(p.runID)
	}
	if p.MaxNodes == 1 {
		return
	}
	// Under torchrun, the nodes of a job are those that meet at one address.
	meeting := g.text("rdzv-endpoint")
	if meeting == "" && g.has("master-addr") {
		meeting = g.text("master-addr") + ":" + g.text("master-port")
	}
	p.SharedJob = "torchrun-" + shortHash(cmp.Or(meeting, strings.Join(script, "\x00")))
}

func (p *Plan) readSignals() {
	list := p.given.text("signals-to-handle")
	p.env = append(p.env, "TORCHELASTIC_SIGNALS_TO_HANDLE="+list)
	for name := range strings.SplitSeq(list, ",") {
		switch sig := unix.SignalNum(strings.TrimSpace(name)); sig {
		case syscall.SIGTERM, syscall.SIGINT:
		case syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2:
			p.StopSignals = append(p.StopSignals, sig)
		default:
			p.ignore(fmt.Sprintf("--signals-to-handle %q", name), "use SIGTERM, SIGINT, SIGHUP, SIGQUIT, SIGUSR1 or SIGUSR2")
		}
	}
}

// Spec completes what Muster's own settings say of the job.
func (p *Plan) Spec(spec job.Spec) (job.Spec, error) {
	if p.MaxNodes*p.Procs > job.MaxWorkers {
		return spec, fmt.Errorf("%d nodes of %d workers are past the limit of %d workers", p.MaxNodes, p.Procs, job.MaxWorkers)
	}
	if spec.Workers == 0 {
		spec.Workers = p.MaxNodes * p.Procs
		if p.MinNodes < p.MaxNodes {
			spec.MinWorkers = p.MinNodes * p.Procs
		}
	}
	if p.role != job.DefaultRole {
		spec.Roles = []job.Role{{Name: asName(p.role), Workers: spec.Workers}}
	}
	spec.OnFailure = cmp.Or(spec.OnFailure, job.RestartAll)
	spec.Unit = cmp.Or(spec.Unit, job.UnitNode)
	spec.MaxRestarts = cmp.Or(spec.MaxRestarts, new(0))
	spec.JoinTimeout = cmp.Or(spec.JoinTimeout, p.joinTimeout)
	spec.Settle = cmp.Or(spec.Settle, p.settle)
	return spec, spec.Validate()
}

// asName returns a text if it can name a job or a role, and else one that can, and that no other text gets.
func asName(value string) string {
	if job.ValidateID(value) == nil {
		return value
	}
	readable := regexp.MustCompile(`[^A-Za-z0-9]+`).ReplaceAllString(value, "-")
	return strings.TrimLeft(readable[:min(len(readable), job.MaxIDBytes/2)]+"-"+shortHash(value), "-")
}

func shortHash(value string) string { return fmt.Sprintf("%.5x", sha256.Sum256([]byte(value))) }

func newUUID() string {
	var b [16]byte
	_, _ = rand.Read(b[:]) // it never fails
	b[6] = b[6]&0x0f | 0x40
	b[8] = b[8]&0x3f | 0x80
	return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:])
}
