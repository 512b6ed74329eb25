package crash

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/muster/muster/internal/model/stack"
	"github.com/muster/muster/internal/pb"
)

const (
	own        = pb.CrashKind_CRASH_KIND_UNSPECIFIED
	connection = pb.CrashKind_CRASH_KIND_CONNECTION
	lost       = pb.CrashKind_CRASH_KIND_PEER_LOST
	absent     = pb.CrashKind_CRASH_KIND_PEER_ABSENT

	closed = "RuntimeError: [gloo/transport/tcp/pair.cc:547] Connection closed by peer [127.0.0.1]:10144"
)

// raised returns a traceback whose outermost function is top.
func raised(top, exception string) string {
	return fmt.Sprintf("Traceback (most recent call last):\n  File \"t.py\", line 9, in %s\n    f()\n    ~^^\n"+
		"  File \"t.py\", line 3, in f\n    raise X\n%s\n", top, exception)
}

func byPyTorch(traceback string) string {
	return "[rank1]: " + strings.ReplaceAll(strings.TrimSuffix(traceback, "\n"), "\n", "\n[rank1]: ") + "\n"
}

func TestTheErrorThatExplainsAnEndIsFoundInStderr(t *testing.T) {
	bad := raised("<module>", "ValueError: bad shard")
	const during = "\nDuring handling of the above exception, another exception occurred:\n\n"
	const segfault = "Fatal Python error: Segmentation fault\n\n" +
		"Current thread 0x7f (most recent call first):\n  File \"t.py\", line 3 in f\n"
	for name, c := range map[string]struct {
		stderr  string
		fate    Fate
		summary string
		kind    pb.CrashKind
	}{
		"clean-up lines follow": {bad + strings.Repeat("wandb: uploading\n", 5000), Exited, "ValueError: bad shard", own},
		"in colour, after a bar": {"\r 40%|##  |" + strings.ReplaceAll(bad, "ValueError", "\x1b[1;35mValueError\x1b[0m"),
			Exited, "ValueError: bad shard", own},
		"with Windows line ends": {strings.ReplaceAll(bad, "\n", "\r\n"), Exited, "ValueError: bad shard", own},
		"a destructor fails too": {bad + "Exception ignored in: <function __del__>\n" + raised("__del__", "OSError: closed"),
			Exited, "ValueError: bad shard", own},
		"the teardown aborts": {byPyTorch(bad) + "terminate called without an active exception\n",
			Signalled, "ValueError: bad shard", own},
		"a finally block fails":    {bad + during + raised("<module>", closed), Exited, "ValueError: bad shard", own},
		"a victim's handler fails": {raised("main", closed) + during + raised("<module>", "KeyError: 1"), Exited, closed, lost},
		"an earlier one is logged": {raised("retry", "OSError: busy") + bad, StillRuns, "ValueError: bad shard", own},
		"logged, and then exit":    {raised("main", "OSError: busy"), Exited, "OSError: busy", own},
		"only logged":              {raised("retry", "OSError: busy"), StillRuns, "", own},
		"logged, and then killed":  {bad, Signalled, "", own},
		"of another thread":        {"Exception in thread Thread-1:\n" + raised("run", "OSError: busy"), Exited, "", own},
		"a data loader's child": {
			raised("<module>", "KeyError: Caught KeyError in DataLoader worker process 0.") +
				"Original " + raised("_worker_loop", "KeyError: 'x'"),
			Exited, "KeyError: 'x'", own,
		},
		"a segmentation fault": {segfault, Signalled, "segmentation fault", own},
		"a database that is away": {raised("<module>", "ConnectionResetError: [Errno 104]"),
			Exited, "ConnectionResetError: [Errno 104]", connection},
		"only a last line":       {"working\nconnection reset by peer", Exited, "", connection},
		"a line that says panic": {"panic: 3 of 9 done\n", Exited, "", own},
		"a panic":                {"panic: boom\n\ngoroutine 1 [running]:\nmain.f()\n\t/x/main.go:3 +0x1\n", Exited, "panic: boom", own},
	} {
		// Any split into writes must give the same.
		for _, size := range []int{1 << 20, 7} {
			var s Scanner
			now := time.Unix(1e9, 0)
			for rest := c.stderr; rest != ""; rest = rest[min(size, len(rest)):] {
				s.Write(now, []byte(rest[:min(size, len(rest))]))
			}
			got := s.Explanation(now, time.Time{}, c.fate).Crash
			if got.GetSummary() != c.summary || got.GetKind() != c.kind {
				t.Errorf("%s, in writes of %d: %v", name, size, got)
			}
			if place := stack.Place(got.GetStack()); c.summary != "" && !strings.Contains(place, ":3)") {
				t.Errorf("%s: it was raised in %q", name, place)
			}
		}
	}
}

func TestAProgramThatGoesOnHasGotOverItsError(t *testing.T) {
	var s Scanner
	at := time.Unix(1e9, 0)
	s.Write(at, []byte(byPyTorch(raised("<module>", "ValueError: bad shard"))))
	if s.Explanation(at.Add(time.Hour), at.Add(100*time.Millisecond), Exited).Crash == nil {
		t.Error("a report that was under way has hidden the error")
	}
	if found := s.Explanation(at.Add(time.Hour), at.Add(time.Minute), Exited); found.Crash != nil {
		t.Error(found.Crash)
	}
}

// The messages of NCCL have the wording of PyTorch's ProcessGroupNCCL.cpp and NCCLUtils.cpp.
func TestTheErrorsOfCollectivesAreToldFromAWorkersOwn(t *testing.T) {
	for message, want := range map[string]pb.CrashKind{
		closed: lost,
		"RuntimeError: [gloo/transport/tcp/unbound_buffer.cc:78] Timed out waiting 4000ms for recv operation to complete": absent,
		"[enforce fail at gloo/transport/tcp/pair.cc:456] op.preamble.length <= op.nbytes. 30000 vs 8":                    absent,
		"torch.distributed.DistNetworkError: Failed to recv, got 0 bytes. Connection was likely closed.":                  lost,
		"torch.distributed.DistNetworkError: The server socket has failed to listen. name: EADDRINUSE":                    own,
		"[Rank 5] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=9, Timeout(ms)=600000) ran for 600020":    absent,
		"DistBackendError: NCCL error in: NCCLUtils.cpp:77, remote process exited or there was a network error":           lost,
		"DistBackendError: NCCL error in: NCCLUtils.cpp:77, unhandled cuda error":                                         own,
		"Process group watchdog thread terminated with exception: CUDA error: uncorrectable ECC error encountered":        own,
		"Process group watchdog thread terminated with exception: CUDA error: the launch timed out and was terminated":    own,
		"torch.OutOfMemoryError: CUDA out of memory":                                                                      own,
		"RuntimeError: DataLoader timed out after 5 seconds":                                                              own,
		"TypeError: init_process_group() got an unexpected keyword argument 'timeout'":                                    own,
		"ValueError: timeout must be positive":                                                                            own,
	} {
		if got := KindOf(message, ""); got != want {
			t.Errorf("%s is %v", message, got)
		}
	}
}

func TestAnErrorFileGivesItsExceptionAndPlace(t *testing.T) {
	const file = `{"message": {"message": "ValueError: bad shard", "extraInfo": {"py_callstack": %q}}}`
	got := OfErrorFile(fmt.Appendf(nil, file, raised("wrapper", "ValueError: bad shard")))
	if got.GetSummary() != "ValueError: bad shard" || !got.GetUncaught() || len(got.GetStack().GetFrames()) != 2 {
		t.Errorf("got %v", got)
	}
	if half := OfErrorFile([]byte(file[:40])); half != nil {
		t.Errorf("a file that is half written gives %v", half)
	}
}

func FuzzScanner(f *testing.F) {
	f.Add(byPyTorch(raised("<module>", closed)) + "Original " + raised("f", "X") + "Fatal Python error: x\n")
	f.Fuzz(func(_ *testing.T, stderr string) {
		var s Scanner
		s.Write(time.Time{}, []byte(stderr))
		s.Explanation(time.Time{}, time.Time{}, Exited)
		OfErrorFile([]byte(stderr))
	})
}
