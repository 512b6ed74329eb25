package proctree

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/muster/muster/internal/base/notify"
)

const (
	// controlFD is where the guardian finds its socket to the wrapper.
	controlFD = 3
	// killWait bounds the wait for processes that even SIGKILL does not end.
	killWait = 30 * time.Second
)

// commandTree is a command and its descendants.
type commandTree struct {
	// id is the wrapper's name for the command.
	id uint64
	// label tells the tree's orphans from those of other trees. It is small, and is used again.
	label uint64
	// pid is that of the command, and also its process group.
	pid int
	// exited means that the command itself has been reaped.
	exited bool
	// lingers means that the descendants may outlast the command if that succeeds.
	lingers bool
	// background is that of its Program.
	background bool
	// stopSignal is what each orphan gets, or 0 while the tree is not being stopped.
	stopSignal syscall.Signal
	// signaled holds the orphans that have had it.
	signaled map[int]bool
	// groupSignaled means that the command's process group has had it.
	groupSignaled bool
}

// guardian is the state of the guardian process. One goroutine obeys the wrapper, and another reaps children.
type guardian struct {
	wrapper *socket
	// adopted lists at least the children that the guardian has adopted.
	adopted func() []int
	// busy rings when there are children to wait for, and idle when no tree is left.
	busy, idle notify.Bell

	mu sync.Mutex
	// trees holds, by ID, those that are not yet gone, and byLabel the same by label.
	trees, byLabel map[uint64]*commandTree
	// running holds, by process ID, the trees whose commands have not been reaped.
	running map[int]*commandTree
	// backgroundTrees counts those among trees.
	backgroundTrees int
	// lastSearch spares most starts a search of PATH.
	lastSearch pathSearch
	// unsent holds the notices of the present step.
	unsent []byte
}

// Guard is the main function of the guardian process. It returns when the wrapper has gone and so has
// everything that was started for it.
func Guard() error {
	// A command's parent-death signal is tied to the thread that started it.
	runtime.LockOSThread()
	if _, err := syscall.Getsockname(controlFD); err != nil {
		return fmt.Errorf("only a wrapper can start its guardian: %w", err)
	}
	syscall.CloseOnExec(controlFD)
	nameProcess("muster-guardian")
	if err := adoptOrphans(); err != nil {
		return err
	}
	// Signals meant for all of a job's processes must not end the one that cleans up. They are caught
	// rather than ignored, because commands would inherit that.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGTERM, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGHUP, syscall.SIGPIPE)
	g := &guardian{
		wrapper: &socket{fd: controlFD, control: make([]byte, syscall.CmsgSpace(4*stdioFiles))},
		adopted: listAdopted(),
		busy:    notify.NewBell(),
		idle:    notify.NewBell(),
		trees:   map[uint64]*commandTree{},
		byLabel: map[uint64]*commandTree{},
		running: map[int]*commandTree{},
	}
	go g.reapForever(watchDeaths(g.busy))
	eachMessage(bufio.NewReaderSize(g.wrapper, 64<<10), func(body []byte) {
		g.step(func() { g.obey(parseRequest(body)) })
	})
	return g.shutDown()
}

func (g *guardian) reapForever(awaitDeath func()) {
	for {
		awaitDeath()
		g.step(func() {
			g.reap()
			g.sweep()
		})
	}
}

// shutDown kills every tree, and waits until all are gone.
func (g *guardian) shutDown() error {
	giveUp := time.After(killWait)
	for {
		var left int
		g.step(func() {
			g.killAll()
			left = len(g.trees)
		})
		if left == 0 {
			return nil
		}
		select {
		case <-g.idle:
		case <-giveUp:
			return errors.New("some processes survive SIGKILL")
		}
	}
}

// step runs a function under the mutex, and sends the wrapper all its notices in one write.
func (g *guardian) step(act func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	act()
	g.wrapper.send(g.unsent)
	g.unsent = g.unsent[:0]
	if len(g.trees) == 0 {
		g.idle.Ring()
	}
}

func (g *guardian) killAll() {
	for _, t := range g.trees {
		t.send(syscall.SIGKILL, true)
	}
	g.sweep()
}

// obey signals, starts or adopts a command.
func (g *guardian) obey(r request) {
	if len(r.Argv) == 0 && r.Orphan == 0 {
		if t := g.trees[r.ID]; t != nil {
			t.send(r.Signal, r.Stop)
			g.sweep()
		}
		return
	}
	label := uint64(1)
	for g.byLabel[label] != nil {
		label++
	}
	pid, err := g.begin(r, label)
	if err != nil {
		g.tell(notice{ID: r.ID, StartError: err.Error()})
		return
	}
	t := &commandTree{id: r.ID, label: label, pid: pid, lingers: r.Linger, background: r.Background, signaled: map[int]bool{}}
	if t.background {
		g.backgroundTrees++
	}
	g.trees[r.ID] = t
	g.running[pid] = t
	g.byLabel[label] = t
	g.tell(notice{ID: r.ID, PID: pid})
	g.busy.Ring()
}

// begin starts or adopts a command under a label, and returns its process ID.
func (g *guardian) begin(r request, label uint64) (int, error) {
	if r.Orphan == 0 {
		return g.spawn(r, label, g.wrapper.takeFiles())
	}
	// A child's ID cannot pass to another process before the guardian reaps it.
	if g.running[r.Orphan] != nil || !slices.Contains(g.adopted(), r.Orphan) {
		return 0, errors.New("it has died")
	}
	markProcess(r.Orphan, label)
	return r.Orphan, nil
}

// tell queues a notice for the end of the step.
func (g *guardian) tell(n notice) { g.unsent = n.appendTo(g.unsent) }

// send signals the command alone, or with stop its whole process group. Orphans get a stop signal in the next sweep.
// No signal replaces a SIGKILL.
func (t *commandTree) send(sig syscall.Signal, stop bool) {
	switch {
	case stop && t.stopSignal != syscall.SIGKILL:
		t.stopSignal = sig
		if !t.exited {
			t.signalGroup()
		}
	case !stop && !t.exited:
		// Helpers of the command, such as data loaders, would die of a signal that only it handles.
		_ = syscall.Kill(t.pid, sig)
	}
}

// signalGroup gives the stop signal to the command's process group. The group must have a member that the guardian has
// yet to reap, or its ID could be another's by now.
func (t *commandTree) signalGroup() {
	t.groupSignaled = true
	_ = syscall.Kill(-t.pid, t.stopSignal)
	_ = syscall.Kill(-t.pid, syscall.SIGCONT) // a stopped process would sit the grace out
}

// reap collects all children that have died. A command that exits unasked has its descendants killed, unless they may linger.
func (g *guardian) reap() {
	for {
		var status syscall.WaitStatus
		var used syscall.Rusage
		pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG, &used)
		if errors.Is(err, syscall.EINTR) {
			continue
		}
		if pid <= 0 {
			return
		}
		if t := g.running[pid]; t != nil {
			delete(g.running, pid)
			g.tell(notice{ID: t.id, Exited: true, Status: status, Usage: usageOf(&used)})
			mayOutlast := t.stopSignal != 0 || t.lingers && status == 0
			if !mayOutlast || !tracksOrphans {
				t.send(syscall.SIGKILL, true)
			}
			t.exited = true
		}
	}
}

// sweep signals the orphans of trees that are stopping, and reports the trees that are gone. It touches
// only the guardian's own children, whose IDs cannot be reused before it reaps them. Deeper processes
// become its children as their parents die, and each such death brings another sweep.
func (g *guardian) sweep() {
	occupied := map[*commandTree]bool{}
	for _, pid := range g.orphans() {
		t := g.ownerOf(pid)
		if t == nil {
			continue
		}
		occupied[t] = true
		t.signalOrphan(pid)
	}
	for id, t := range g.trees {
		if t.exited && !occupied[t] {
			delete(g.trees, id)
			delete(g.byLabel, t.label)
			g.tell(notice{ID: id, Gone: true})
			if t.background {
				g.backgroundTrees--
			}
			// The last tree answers for orphans whose owner is unknown, so it needs a look of its own.
			if len(g.trees) == 1 || len(g.trees)-g.backgroundTrees == 1 {
				g.sweep()
				return
			}
		}
	}
}

// signalOrphan gives an orphan the tree's stop signal: SIGKILL at each sweep, and any other once. One that is still
// in the command's process group gets it with the group.
func (t *commandTree) signalOrphan(pid int) {
	if t.stopSignal == syscall.SIGKILL {
		_ = syscall.Kill(pid, syscall.SIGKILL)
		return
	}
	if t.stopSignal == 0 || t.signaled[pid] {
		return
	}
	switch group, err := syscall.Getpgid(pid); {
	case err != nil:
	case group != t.pid:
		t.signaled[pid] = true
		_ = syscall.Kill(pid, t.stopSignal)
	case !t.groupSignaled:
		t.signalGroup()
	}
}

// orphans lists the adopted children. While no tree is stopping or lingering it saves itself the look, and lists none.
func (g *guardian) orphans() (pids []int) {
	stopping := false
	for _, t := range g.trees {
		stopping = stopping || t.stopSignal != 0 || t.exited
	}
	if !stopping {
		return nil
	}
	for _, pid := range g.adopted() {
		if g.running[pid] == nil {
			pids = append(pids, pid)
		}
	}
	return pids
}

// ownerOf returns the tree that an orphan comes from, or nil if that cannot be told.
func (g *guardian) ownerOf(pid int) *commandTree {
	if len(g.trees) == 1 {
		for _, only := range g.trees {
			return only
		}
	}
	if t := g.byLabel[markOf(pid)]; t != nil {
		return t
	}
	// It has lost its marks, but may still be in the session that its command has begun.
	session, err := unix.Getsid(pid)
	if err != nil {
		return nil
	}
	if t := g.running[session]; t != nil {
		return t
	}
	for _, t := range g.trees {
		if t.pid == session {
			return t
		}
	}
	return g.onlyForegroundTree()
}

// onlyForegroundTree returns nil unless exactly one tree is not in the background.
func (g *guardian) onlyForegroundTree() *commandTree {
	if len(g.trees)-g.backgroundTrees != 1 {
		return nil
	}
	for _, t := range g.trees {
		if !t.background {
			return t
		}
	}
	return nil
}
