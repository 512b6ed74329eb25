package stack

import (
	"fmt"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/pb"
)

const torch = "/opt/env/lib/python3.14/site-packages/torch"

func TestEachKindOfDumpGivesItsMainThread(t *testing.T) {
	for name, c := range map[string]struct{ dump, place, waitsIn string }{
		"faulthandler, with the main thread last": {`Fatal Python error: Aborted

Thread 0x00007f1 (most recent call first):
  File "/usr/lib/python3.11/threading.py", line 331 in wait
  File "/usr/lib/python3.11/threading.py", line 1002 in _bootstrap

Current thread 0x00007f2 (most recent call first):
  File "/usr/lib/python3.11/threading.py", line 327 in wait
  File "/home/x/my project/train.py", line 31 in read_shard
  File "/home/x/my project/train.py", line 50 in <module>
`, "read_shard (train.py:31)", ""},
		"a collective that another has called": {`Current thread 0x00007f2 [python] (most recent call first):
  File "` + torch + `/distributed/distributed_c10d.py", line 3900 in all_gather
  File "` + torch + `/distributed/c10d_logger.py", line 83 in wrapper
  File "` + torch + `/distributed/distributed_c10d.py", line 3100 in all_gather_object
  File "` + torch + `/distributed/c10d_logger.py", line 83 in wrapper
  File "train.py", line 9 in <module>
`, "all_gather (torch/distributed/distributed_c10d.py:3900), called from <module> (train.py:9)", "all_gather_object"},
		"an asynchronous collective, which only the C stack shows": {`Current thread 0x00007f2 [python] (most recent call first):
  File "train.py", line 9 in step

Current thread's C stack trace (most recent call first):
  Binary file "python", at _Py_DumpStack+0x4a [0x560001c9a397]
  Binary file "/lib/libc.so.6", at +0x85f16 [0x7fbbd442af16]
  Binary file "/opt/libtorch_cpu.so", at _ZN4c10d4Work4waitENSt6chrono8durationIlSt5ratioILl1ELl1000EEEE+0xe4 [0x7fbbc2d2e064]
  Binary file "python", at _PyEval_EvalFrameDefault+0x4aa6 [0x560001ce7146]
`, "step (train.py:9)", "a collective"},
		"a hook on the GPU's thread": {`Thread 0x00007f1 (most recent call first):
  File "model.py", line 7 in check
  File "` + torch + `/autograd/function.py", line 311 in apply

Current thread 0x00007f2 (most recent call first):
  File "` + torch + `/autograd/graph.py", line 865 in _engine_run_backward
  File "train.py", line 9 in <module>
`, "check (model.py:7)", ""},
		"py-spy under NCCL": {`Process 17: python train.py
Python v3.12.1 (/usr/bin/python3.12)

Thread 19 (idle): "Thread-1"
    wait (/usr/lib/python3.12/threading.py:359)
Thread 17 (active): "MainThread"
    0x7fbbd442af16 (libcuda.so.550)
    cudaStreamSynchronize (libcudart.so.12)
    std::_Function_handler<void (), f(int)::{lambda()#1}>::_M_invoke (libtorch_cpu.so)
    step (/home/x/train.py:22)
    0x7fbbd43cc24a (libc.so.6)
`, "step (train.py:22)", "a collective"},
		"Go after SIGQUIT": {`SIGQUIT: quit
PC=0x47 m=0 sigcode=0

goroutine 0 gp=0x1 m=0 mp=0x2 [idle]:
runtime.futex(0x5, 0x80)
	/usr/local/go/src/runtime/sys_linux_amd64.s:557 +0x21 fp=0x7 sp=0x7 pc=0x4

goroutine 1 gp=0x3 m=nil [sleep]:
runtime.gopark(0x0?)
	/usr/local/go/src/runtime/proc.go:435 +0xce fp=0xc sp=0xc pc=0x4
time.Sleep(0x34630b8a000)
	/usr/local/go/src/runtime/time.go:338 +0x165 fp=0xc sp=0xc pc=0x4
main.(*solver).read(...)
	/home/x/main.go:12
main.main()
	/home/x/main.go:20 +0x1d fp=0xc sp=0xc pc=0x4
`, "main.(*solver).read (main.go:12)", ""},
		"Go that waits for one goroutine": {waitingGo + workingGo, "main.loadShard (main.go:9)", ""},
		"Go that waits for several":       {waitingGo + workingGo + workingGo, "main.main (main.go:18)", ""},
		"Go that waits for one beside a helper": {
			waitingGo + strings.NewReplacer("loadShard", "tick", "by sync.(*WaitGroup).Go", "by main.main").Replace(workingGo) + workingGo,
			"main.loadShard (main.go:9)", "",
		},
		"Go that does not wait for its goroutine": {
			strings.Replace(waitingGo, "sync.(*WaitGroup).Wait", "sync.(*Mutex).Lock", 1) + workingGo, "main.main (main.go:18)", "",
		},
		"gdb on MPI": {`0x00007f in poll () from /lib/libc.so.6
#0  0x00007f12 in __GI___poll (fds=0x55, nfds=1) at ../sysdeps/unix/sysv/linux/poll.c:29
#1  0x00007f34 in PMPI_Allreduce () from /usr/lib/libmpi.so.40
#2  0x000055aa in solve (n=3, name=0x5 "a (b)") at src/grid.c:12
`, "solve (grid.c:12)", "MPI_Allreduce"},
	} {
		s := Parse(c.dump)
		if Place(s) != c.place || WaitsIn(s) != c.waitsIn {
			t.Errorf("%s: it is in %q and waits in %q:\n%s", name, Place(s), WaitsIn(s), Lines(s, ""))
		}
	}
}

const (
	waitingGo = `SIGQUIT: quit

goroutine 1 gp=0x3 m=nil [sync.WaitGroup.Wait]:
sync.(*WaitGroup).Wait(0xc0)
	/usr/local/go/src/sync/waitgroup.go:206 +0x85
main.main()
	/home/x/main.go:18 +0x1d

goroutine 2 gp=0x4 m=nil [force gc (idle)]:
runtime.forcegchelper()
	/usr/local/go/src/runtime/proc.go:373 +0xb3
created by runtime.init.7 in goroutine 1
	/usr/local/go/src/runtime/proc.go:361 +0x1a
`
	workingGo = `
goroutine 7 gp=0x5 m=nil [sleep]:
main.loadShard()
	/home/x/main.go:9 +0x1d
sync.(*WaitGroup).Go.func1()
	/usr/local/go/src/sync/waitgroup.go:258 +0x4a
created by sync.(*WaitGroup).Go in goroutine 1
	/usr/local/go/src/sync/waitgroup.go:238 +0x73
`
)

func TestAnUnknownFormatIsComparedWithoutAddressesAndProcessIDs(t *testing.T) {
	a, b := OfLines("pid 17:\n  at wait 0x7f01\n", 17), OfLines("pid 180:\n  at wait 0x55aa\n", 180)
	if Parse("pid 17") != nil || Key(a) == "" || Key(a) != Key(b) || Key(a) == Key(OfLines("pid 17:\n  at read 0x7f01\n", 17)) {
		t.Fatalf("%q and %q", Key(a), Key(b))
	}
}

func stackOf(frames ...string) *pb.Stack {
	s := &pb.Stack{}
	for _, frame := range frames {
		file, function, _ := strings.Cut(frame, " ")
		if file != "train.py" {
			file = "/usr/lib/python3.11/" + file
		}
		s.Frames = append(s.Frames, newPythonFrame(function, file, "1"))
	}
	return s
}

func TestTheProcessThatDoesTheWorkIsFoundAmongLaunchersAndLoaders(t *testing.T) {
	launcher := stackOf("subprocess.py wait", "train.py launch")
	trainer := stackOf("selectors.py select", "multiprocessing/queues.py get", "train.py train")
	idle := stackOf("selectors.py select", "multiprocessing/process.py _bootstrap", "train.py train")
	stuck := stackOf("train.py read", "multiprocessing/process.py _bootstrap", "train.py train")
	for want, stacks := range map[[2]int][]*pb.Stack{
		{-1, -1}: {nil},
		{0, -1}:  {launcher, idle},
		{0, 2}:   {trainer, idle, stuck},
		{1, 3}:   {launcher, trainer, nil, stuck},
	} {
		if main, child := OfCommand(stacks); [2]int{main, child} != want {
			t.Errorf("got %d and %d, want %v", main, child, want)
		}
	}
}

func TestTheGroupsOfAHugeJobStaySmall(t *testing.T) {
	long := strings.Repeat("x", 500)
	var samples []*pb.Sample
	for worker := range int64(2000) {
		// Every other worker stands at the same place, and each of the rest at one of its own.
		s := &pb.Stack{Frames: []*pb.Frame{{Function: long, File: long, Line: worker % 2 * worker}}}
		for range 40 {
			s.Frames = append(s.Frames, s.GetFrames()[0])
		}
		samples = append(samples, BoundedSample(&pb.Sample{Worker: worker, Stack: s}))
	}
	groups := Groups(samples, func(int64) string { return "" }, 777)
	public := Public(groups)
	var count int64
	for _, g := range groups {
		count += g.GetCount()
	}
	largest := public[len(public)-2]
	if size := proto.Size(&pb.Event{Stacks: groups}); size > 20<<10 || count != 2000 || len(groups) > maxGroups {
		t.Errorf("%d groups of %d workers take %d bytes", len(groups), count, size)
	}
	if got := fmt.Sprint(public[0].Workers, " ", largest.Ranges); got != "[777] 0, 2, 4, 6, 8, 10, 12, 14 and 992 more" {
		t.Error(got)
	}
}

func FuzzParse(f *testing.F) {
	f.Add("Thread 0x1 (most recent call first):\n  File \"a\", line 1 in f\n")
	f.Add("goroutine 1 [x]:\nmain.f()\n\ta.go:1\n")
	f.Add("Thread 1\n    f (a.py:1)\n#0 f")
	f.Fuzz(func(t *testing.T, dump string) {
		s := Parse(dump)
		if _, err := proto.Marshal(s); err != nil || proto.Size(s) > 8<<10 || !proto.Equal(Bounded(s), s) {
			t.Fatalf("%v: %v", err, s)
		}
		_, _ = Place(s), WaitsIn(s)
	})
}

func TestWhatAStackWaitsIn(t *testing.T) {
	const c10d = "torch/distributed/distributed_c10d.py"
	for want, frames := range map[string][]*pb.Frame{
		"":                  {{Function: "destroy_process_group", File: c10d}},
		Backward:            {{Function: "_engine_run_backward", File: "torch/autograd/graph.py"}},
		"synchronize":       {{Function: "synchronize", File: "torch/cuda/__init__.py"}},
		"all_gather_object": {{Function: "all_gather", File: c10d}, {Function: "all_gather_object", File: c10d}},
		"MPI_Allreduce":     {{Function: "PMPI_Allreduce", Origin: pb.Origin_ORIGIN_NATIVE}},
		"a collective":      {{Function: "cudaStreamSynchronize", Origin: pb.Origin_ORIGIN_NATIVE}},
	} {
		if got := WaitsIn(&pb.Stack{Frames: append(frames, &pb.Frame{Function: "train", File: "train.py"})}); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
