package preload

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/muster/muster/internal/runner/proctree"
)

// Each fork has a socket of its own, on which this is said:
//
//	pid N      by the process between the warm interpreter and the fork, which then exits
//	orphaned   by the warm interpreter, when the fork has thus become the guardian's child
//	(a byte)   by the wrapper, with stdin, stdout and stderr; then the changes to the environment, each ended by a zero byte
//	started    by the fork, just before it runs the program
//
// A fork whose socket closes before that byte exits.

// answerLimit bounds the wait for a warm interpreter or a fork, which takes milliseconds unless it is frozen.
const answerLimit = 10 * time.Second

// The requests for a fork. The second has the interpreter look at its modules' files first.
const (
	forkRequest         = "f"
	checkAndForkRequest = "c"
)

// fork is a copy of a warm interpreter that waits to become a command.
type fork struct {
	pid int
	// env is the environment that it has so far.
	env   environment
	conn  *net.UnixConn
	lines *bufio.Reader
}

// fork asks a server that is ready for a fork. The first of each round has it look for changed files.
func (s *server) fork(ctx context.Context, round string) (*fork, error) {
	conn, theirs, err := socketPair()
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	f := &fork{env: parseEnvironment(s.program.Env), conn: conn, lines: bufio.NewReader(conn)}
	err = s.request(theirs, round)
	_ = theirs.Close()
	if err == nil {
		err = f.awaitOrphaning()
	}
	if err != nil {
		f.close()
		return nil, err
	}
	return f, nil
}

func (s *server) request(socket *os.File, round string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	request := forkRequest
	if round != s.checkedRound {
		request = checkAndForkRequest
		s.checkedRound = round
	}
	_ = s.control.SetWriteDeadline(time.Now().Add(answerLimit)) // a socket that has failed shows in the write
	_, _, err := s.control.WriteMsgUnix([]byte(request), syscall.UnixRights(int(socket.Fd())), nil)
	return err
}

func (f *fork) awaitOrphaning() error {
	pid, err := f.expect("pid")
	if err != nil {
		return err
	}
	if f.pid, err = strconv.Atoi(pid); err != nil {
		return err
	}
	_, err = f.expect("orphaned")
	return err
}

// expect reads a line that begins with a word, and returns the rest.
func (f *fork) expect(word string) (string, error) {
	_ = f.conn.SetDeadline(time.Now().Add(answerLimit)) // a socket that has failed shows in the read
	line, err := f.lines.ReadSlice('\n')
	if err != nil {
		return "", err
	}
	rest, found := strings.CutPrefix(string(line), word+" ")
	if !found {
		return "", fmt.Errorf("it said %q in place of %s", line, word)
	}
	return strings.TrimSpace(rest), nil
}

// become makes the fork a command of the guardian's. After an error nothing is left of it.
func (f *fork) become(spawner *proctree.Spawner, program proctree.Program, stdio [3]*os.File) (*proctree.Command, error) {
	defer f.close()
	command, err := spawner.Adopt(f.pid, program.Linger)
	if err != nil {
		return nil, err
	}
	if err := f.start(program, stdio); err != nil {
		command.Stop(syscall.SIGKILL)
		return nil, err
	}
	return command, nil
}

func (f *fork) start(program proctree.Program, stdio [3]*os.File) error {
	_ = f.conn.SetDeadline(time.Now().Add(answerLimit)) // a socket that has failed shows in the write
	rights := syscall.UnixRights(int(stdio[0].Fd()), int(stdio[1].Fd()), int(stdio[2].Fd()))
	if _, _, err := f.conn.WriteMsgUnix([]byte{0}, rights, nil); err != nil {
		return err
	}
	_, err := f.conn.Write([]byte(strings.Join(f.env.changesTo(parseEnvironment(program.Env)), "\x00") + "\x00"))
	if err = errors.Join(err, f.conn.CloseWrite()); err != nil {
		return err
	}
	_, err = f.expect("started")
	return err
}

func (f *fork) close() { _ = f.conn.Close() }
