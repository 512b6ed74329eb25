// Package sampler takes the stack of a command that runs, with the state of its processes and their use of the CPU.
//
// Look harms nothing. It tries a --stack-command, then py-spy, then the program itself. If none of them gives a stack, a command
// that is about to be killed anyway can be held stopped, and then be made to dump its stack as it dies: see dump.go.
//
// The package may use proctree, net/inspect, model/stack, pb and base.
package sampler

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sync/singleflight"

	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/model/stack"
	"github.com/muster/muster/internal/pb"
)

// NoSource is the problem of a command for which there is no harmless way to take a stack.
const NoSource = "nothing on its host can take a stack: for Python, install py-spy or add \"import muster\"; " +
	"for other programs, give the wrapper a --stack-command"

// Shared is what the samplers of one wrapper have in common.
type Shared struct {
	// stackCommand is a line for sh, or "".
	stackCommand string
	// tools bounds the programs that take stacks at one time.
	tools chan struct{}
	// native lets commands that stand at one place share a look at the native frames, which takes py-spy about a second.
	native singleflight.Group
}

// NewShared returns the shared part for a wrapper with a --stack-command, which may be "".
func NewShared(stackCommand string) *Shared {
	return &Shared{stackCommand: stackCommand, tools: make(chan struct{}, 4*runtime.NumCPU())}
}

// Tools is how a sampler reaches beyond the operating system.
type Tools struct {
	// Has reports whether a program is on the command's PATH.
	Has func(program string) bool
	// Run runs a program as the command's user, and returns its stdout.
	Run func(ctx context.Context, argv ...string) (string, error)
	// Ask returns the dumps of the processes that have offered their stacks to the wrapper.
	Ask func(context.Context) []string
}

// Sampler takes the stacks of one command. It is safe for concurrent use.
type Sampler struct {
	shared *Shared
	tools  Tools
	output output
	// looking is held through a Look, since py-spy stops the process that it reads, and a second Look would see that.
	looking sync.Mutex

	mu sync.Mutex
	// held is nil unless the command is held stopped.
	held *hold
	// dumps is the full text of the latest stacks, with all threads.
	dumps []string
}

// New returns the sampler of a command that is about to start.
func (s *Shared) New(tools Tools) *Sampler { return &Sampler{shared: s, tools: tools} }

// Look fills in a sample of the command with process ID pid: its state, and its stack or the problem with taking one.
func (s *Sampler) Look(ctx context.Context, pid int, sample *pb.Sample) {
	s.looking.Lock()
	defer s.looking.Unlock()
	limit := jobstate.SampleTime
	if s.shared.stackCommand != "" {
		limit = jobstate.SlowSampleTime
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	tree := listTree(ctx, pid)
	sample.Pid = int64(pid)
	sample.State, sample.Cores = measure(ctx, tree)
	sample.Problem = ""
	for _, source := range []struct {
		name string
		take func(context.Context, []proc, *pb.Sample) ([]string, error)
	}{{"--stack-command", s.byCommand}, {"py-spy", s.byPySpy}, {"the program", s.byProgram}} {
		dumps, err := source.take(ctx, tree, sample)
		if sample.GetStack() != nil {
			sample.Source = source.name
			sample.Problem = ""
			s.keep(dumps)
			return
		}
		if err != nil && sample.GetProblem() == "" {
			sample.Problem = fmt.Sprintf("%s has failed: %v", source.name, err)
		}
	}
	if sample.GetProblem() == "" {
		sample.Problem = NoSource
	}
}

func (s *Sampler) keep(dumps []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.dumps = dumps
}

// Text returns the latest stacks as their source has written them, with all threads, or "".
func (s *Sampler) Text() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return strings.Join(s.dumps, "\n")
}

// run runs a tool once there is room for it.
func (s *Sampler) run(ctx context.Context, argv ...string) (string, error) {
	select {
	case s.shared.tools <- struct{}{}:
		defer func() { <-s.shared.tools }()
	case <-ctx.Done():
	}
	out, err := s.tools.Run(ctx, argv...)
	if errors.Is(err, context.DeadlineExceeded) {
		err = errors.New("it took too long")
	}
	return out, err
}

func (s *Sampler) byCommand(ctx context.Context, tree []proc, sample *pb.Sample) ([]string, error) {
	if s.shared.stackCommand == "" {
		return nil, nil
	}
	pid := mainProcess(tree).pid
	dump, err := s.run(ctx, "/bin/sh", "-c", strings.ReplaceAll(s.shared.stackCommand, "{pid}", strconv.Itoa(pid)))
	if sample.Stack = stack.Parse(dump); sample.GetStack() == nil && err == nil {
		sample.Stack = stack.OfLines(dump, pid)
	}
	if err == nil && sample.GetStack() == nil {
		err = errors.New("it has printed nothing")
	}
	return []string{dump}, err
}

// byPySpy looks at further processes only until it has found one that waits in a collective, whose children say nothing.
func (s *Sampler) byPySpy(ctx context.Context, tree []proc, sample *pb.Sample) (dumps []string, err error) {
	pythons := slices.DeleteFunc(slices.Clone(tree), func(p proc) bool { return !p.isPython() })
	if len(pythons) == 0 || !s.tools.Has("py-spy") {
		return nil, nil
	}
	// A stopped process cannot move while it is read, and py-spy would set it going again.
	stopped := sample.GetState() == stack.Stopped
	spy := func(p proc, options ...string) (string, error) {
		if stopped {
			options = append(options, "--nonblocking")
		}
		return s.run(ctx, append([]string{"py-spy", "dump", "--full-filenames", "--pid", strconv.Itoa(p.pid)}, options...)...)
	}
	main := -1
	for _, p := range pythons[:min(len(pythons), maxDumped)] {
		dump, failure := spy(p)
		if failure != nil && len(dumps) == 0 {
			return nil, failure
		}
		dumps = append(dumps, dump)
		if main = choose(dumps, sample); failure != nil || stack.WaitsIn(sample.GetStack()) != "" {
			break
		}
	}
	if main < 0 || stopped {
		return dumps, nil
	}
	native, _, _ := s.shared.native.Do(stack.Key(sample.GetStack()), func() (any, error) { return spy(pythons[main], "--native") })
	sample.Stack = stack.WithNative(sample.GetStack(), stack.Parse(native.(string)))
	return dumps, nil
}

func (s *Sampler) byProgram(ctx context.Context, _ []proc, sample *pb.Sample) ([]string, error) {
	if sample.GetState() == stack.Stopped {
		return nil, nil
	}
	// A program that holds Python's lock cannot answer, and is not worth the whole wait.
	ctx, cancel := context.WithTimeout(ctx, jobstate.SampleTime/2)
	defer cancel()
	dumps := s.tools.Ask(ctx)
	slices.SortStableFunc(dumps, func(a, b string) int { return stack.ParentsFirst(stack.Parse(a), stack.Parse(b)) })
	choose(dumps, sample)
	if ctx.Err() != nil {
		return dumps, errors.New("it did not answer; py-spy can read a program that holds Python's global lock")
	}
	return dumps, nil
}

// choose puts the stacks that matter into a sample, and returns the index of the main one, or -1. Parents must come first.
func choose(dumps []string, sample *pb.Sample) int {
	var stacks []*pb.Stack
	for _, dump := range dumps {
		stacks = append(stacks, stack.Parse(dump))
	}
	main, child := stack.OfCommand(stacks)
	sample.ChildStack = nil
	if main >= 0 {
		sample.Stack = stacks[main]
	}
	if child >= 0 {
		sample.ChildStack = stacks[child]
	}
	return main
}
