// Package proctree runs commands so that none of their descendants escapes, or outlives their wrapper.
//
// Commands are children of a guardian: a second process that adopts their orphans, and kills them all
// when its socket to the wrapper closes. The wrapper in turn adopts them if the guardian is killed.
//
// Spawner and Command are the wrapper's side, and Guard is the guardian's. The package may use base. It does without
// package net, for the reason that cmd/muster/internal/guardian gives.
package proctree

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"sync"
	"syscall"
)

// GuardianVerb is the argument with which this binary must call Guard.
const GuardianVerb = "guardian"

// CanAdopt says whether Spawner.Adopt works on this system.
const CanAdopt = tracksOrphans

// ErrGuardianDied is why a command has not started, or has been abandoned.
var ErrGuardianDied = errors.New("the guardian process died")

// Spawner starts commands. It keeps one guardian, and replaces it if it dies.
type Spawner struct {
	// foreignChildren are those that this process had before, and must leave alone.
	foreignChildren []int

	// sending orders requests, and guards the next three fields. It is taken before mu.
	sending sync.Mutex
	// conn is the socket to the guardian, or nil after that has died.
	conn *os.File
	// exited closes when that guardian has exited and its commands have been accounted for.
	exited chan struct{}
	// buffer is reused for each request.
	buffer []byte

	mu     sync.Mutex
	lastID uint64
	// commands holds, by ID, those whose trees are not yet gone.
	commands map[uint64]*Command
}

// Command is a started command.
type Command struct {
	PID int
	// Exited closes when the command has exited. Status, Usage and Abandoned may be read after that.
	Exited chan struct{}
	// Gone closes when its descendants have exited too.
	Gone   chan struct{}
	Status syscall.WaitStatus
	Usage  Usage
	// Abandoned means that it was killed because its guardian died.
	Abandoned bool
	// TreeAbandoned means that the guardian died before the tree was gone. It may be read once Gone has closed.
	TreeAbandoned bool

	spawner *Spawner
	// id names the command to the guardian.
	id uint64
	// started gets the outcome of the start.
	started chan error
}

// NewSpawner starts the guardian at once, so that it is ready when a command is.
func NewSpawner() (*Spawner, error) {
	if err := adoptOrphans(); err != nil {
		return nil, err
	}
	s := &Spawner{foreignChildren: children(), commands: map[uint64]*Command{}}
	s.sending.Lock()
	defer s.sending.Unlock()
	return s, s.startGuardian()
}

// startGuardian starts a guardian, and the goroutine that follows it. The caller holds sending.
func (s *Spawner) startGuardian() error {
	self, err := selfPath()
	if err != nil {
		return err
	}
	conn, theirs, err := SocketPair()
	if err != nil {
		return err
	}
	defer theirs.Close()
	// Its own session keeps it out of reach of signals to the wrapper's process group. Commands do not inherit its environment.
	//
	// GOMAXPROCS is fixed, because Go's runtime takes memory for each core of a large node. The guardian has two goroutines, and both
	// mostly wait in system calls. With a third processor idle, the runtime need not keep moving the other two between threads.
	guardian := &exec.Cmd{
		Path:        self,
		Args:        []string{os.Args[0], GuardianVerb},
		Env:         append(os.Environ(), "GOMAXPROCS=3"),
		ExtraFiles:  []*os.File{theirs},
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	if err := guardian.Start(); err != nil {
		_ = conn.Close()
		return fmt.Errorf("cannot start the guardian process: %w", err)
	}
	s.conn = conn
	s.exited = make(chan struct{})
	go s.followGuardian(guardian, conn, s.exited)
	return nil
}

// Close kills whatever still runs, and waits for the guardian to exit.
func (s *Spawner) Close() {
	s.sending.Lock()
	conn := s.conn
	exited := s.exited
	s.sending.Unlock()
	if conn != nil {
		closeWrite(conn)
		<-exited
	}
}

// Start runs a program with the given standard input, output and error.
func (s *Spawner) Start(program Program, stdio [stdioFiles]*os.File) (*Command, error) {
	rights := syscall.UnixRights(int(stdio[0].Fd()), int(stdio[1].Fd()), int(stdio[2].Fd()))
	return s.begin(request{Program: program}, rights)
}

// Adopt makes a command of an orphan that a Background program has left. The orphan must lead a session, and have no children yet.
// Linger is as for a Program. It needs CanAdopt.
func (s *Spawner) Adopt(pid int, linger bool) (*Command, error) {
	return s.begin(request{Program: Program{Linger: linger}, Orphan: pid}, nil)
}

// begin makes a request for a new command, and waits for the answer.
func (s *Spawner) begin(r request, rights []byte) (*Command, error) {
	c := &Command{spawner: s, Exited: make(chan struct{}), Gone: make(chan struct{}), started: make(chan error, 1)}
	if err := s.requestStart(c, r, rights); err != nil {
		return nil, err
	}
	if err := <-c.started; err != nil {
		return nil, err
	}
	return c, nil
}

// requestStart gives a command its ID and asks the guardian to start it. It first replaces a guardian that has died.
func (s *Spawner) requestStart(c *Command, r request, rights []byte) error {
	s.sending.Lock()
	defer s.sending.Unlock()
	if s.conn == nil {
		if err := s.startGuardian(); err != nil {
			return err
		}
	}
	s.mu.Lock()
	s.lastID++
	c.id = s.lastID
	s.commands[c.id] = c
	s.mu.Unlock()
	r.ID = c.id
	s.send(r, rights)
	return nil
}

// send writes a request, with the descriptors in rights. The caller holds sending.
// It can fail only if the guardian has died. Then followGuardian fails a start, and kills the commands.
func (s *Spawner) send(r request, rights []byte) {
	s.buffer = r.appendTo(s.buffer[:0])
	_ = writeWithRights(s.conn, s.buffer, rights)
}

// Signal sends a signal to the command alone.
func (c *Command) Signal(sig syscall.Signal) { c.signal(request{ID: c.id, Signal: sig}) }

// Stop sends a signal to the command's whole tree. Unless it is SIGKILL, descendants may then outlast
// the command, until Stop is called with that.
func (c *Command) Stop(sig syscall.Signal) { c.signal(request{ID: c.id, Signal: sig, Stop: true}) }

func (c *Command) signal(r request) {
	c.spawner.sending.Lock()
	defer c.spawner.sending.Unlock()
	if c.spawner.conn != nil {
		c.spawner.send(r, nil)
	}
}

// followGuardian applies a guardian's notices until it exits, and then ends the commands that it has left behind.
func (s *Spawner) followGuardian(guardian *exec.Cmd, conn *os.File, exited chan struct{}) {
	defer close(exited)
	eachMessage(bufio.NewReader(conn), func(body []byte) { s.apply(parseNotice(body)) })
	_ = conn.Close()
	killed := guardian.Wait() != nil && !guardian.ProcessState.Exited()

	s.sending.Lock()
	defer s.sending.Unlock()
	s.conn = nil
	if killed {
		s.killAdopted()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for id, c := range s.commands {
		delete(s.commands, id)
		c.abandon()
	}
}

// apply passes a notice on to its command.
func (s *Spawner) apply(n notice) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.commands[n.ID]
	switch {
	case n.StartError != "":
		delete(s.commands, n.ID)
		c.started <- errors.New(n.StartError)
	case n.PID != 0:
		c.PID = n.PID
		c.started <- nil
	case n.Exited:
		c.Status = n.Status
		c.Usage = n.Usage
		close(c.Exited)
	case n.Gone:
		delete(s.commands, n.ID)
		close(c.Gone)
	}
}

// abandon ends the record of a command whose guardian has died.
func (c *Command) abandon() {
	if c.PID == 0 {
		c.started <- ErrGuardianDied
		return
	}
	select {
	case <-c.Exited:
	default:
		if !tracksOrphans {
			_ = syscall.Kill(-c.PID, syscall.SIGKILL)
		}
		c.Status = syscall.WaitStatus(syscall.SIGKILL)
		c.Abandoned = true
		close(c.Exited)
	}
	c.TreeAbandoned = true
	close(c.Gone)
}

// killAdopted kills what a dead guardian has left to this process, a level at a time.
func (s *Spawner) killAdopted() {
	spared := slices.Clone(s.foreignChildren)
	for {
		adopted := slices.DeleteFunc(children(), func(pid int) bool { return slices.Contains(spared, pid) })
		if len(adopted) == 0 {
			return
		}
		for _, pid := range adopted {
			if syscall.Kill(pid, syscall.SIGKILL) != nil {
				spared = append(spared, pid)
				continue
			}
			_, _ = syscall.Wait4(pid, nil, 0, nil) // if interrupted, it is listed again
		}
	}
}
