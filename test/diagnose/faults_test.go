// Package diagnose gives real PyTorch jobs one fault each, and checks whom Muster blames.
//
// A few of them run with every test. With -diagnose all do, at each size, beside torchrun.
package diagnose

// watch is how a fault that ends nothing by itself comes to be noticed.
type watch int

const (
	byProgressTimeout watch = iota
	bySilenceTimeout
	// byCollectiveTimeout leaves it to gloo, as in a job that has no timeout of Muster's.
	byCollectiveTimeout
)

// fault is one that testdata/train.py knows.
type fault struct {
	name  string
	watch watch
	// hangs means that a timeout ends the job.
	hangs bool
	// shows is a pattern for the evidence against the culprit.
	shows string
	// nobody means that the right answer is "undetermined".
	nobody bool
}

func faults() []fault {
	const inReadShard = `hung at step 4: it is in read_shard \(train\.py:\d+\) while workers? .* in backward\.$`
	return []fault{
		{name: "sleep", hangs: true, shows: inReadShard},
		{name: "spin", hangs: true, shows: `hung at step 4: it is in \S+ \(train\.py:\d+\) while`},
		{name: "lock", hangs: true, shows: inReadShard},
		{name: "gil", hangs: true, shows: inReadShard},
		{name: "hook", hangs: true, shows: `it is in check_gradient `},
		{name: "loader", hangs: true, shows: `dataloader\.py.* with a child process in read_shard `},
		{name: "silent", hangs: true, watch: bySilenceTimeout, shows: `hung: it is in read_shard `},
		{name: "no-timeout", hangs: true, watch: byCollectiveTimeout, shows: `it is in read_shard .* gave up in backward`},
		{name: "skipped-collective", hangs: true, shows: `it waits in barrier, called from train .* in all_reduce`},
		{name: "other-collective", hangs: true, shows: `it waits in broadcast, called from read_shard .* in backward`},
		{name: "sigstop", hangs: true, shows: `it is stopped, as by SIGSTOP, in read_shard `},
		{name: "alike", hangs: true, nobody: true, shows: `^The cause is undetermined: workers .* are in read_shard `},
		{name: "exception", shows: `in read_shard .*ValueError: bad shard`},
		{name: "slow-exit", shows: `in read_shard .*ValueError: bad shard`},
		{name: "slow-exit-unrecorded", shows: `in read_shard .*ValueError: bad shard`},
		{name: "segfault", shows: `in read_shard \(train.py:\d+\): killed by SIGSEGV: segmentation fault`},
		{name: "sigkill", shows: `killed by SIGKILL`},
		{name: "full-disk", shows: `OSError: \[Errno 28\] No space left on device`},
		{name: "early-exit", shows: `exited with status 0|hung at step 4`},
	}
}

func faultNamed(name string) fault {
	for _, f := range faults() {
		if f.name == name {
			return f
		}
	}
	panic("no fault " + name)
}
