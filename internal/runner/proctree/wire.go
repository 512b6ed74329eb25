package proctree

import (
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"strings"
	"syscall"
	"time"
)

// The encoding is private, but a new guardian must understand an old wrapper. It is plain because every task pays for it, and the
// guardian needs a socket of its own kind to receive descriptors. A message is its length, then a fixed count of
// 8-byte numbers, and then texts that each follow their length.

const (
	// stdioFiles counts standard input, output and error.
	stdioFiles = 3
	// maxMessageBytes is above the kernel's limit on arguments and environment together.
	maxMessageBytes = 16 << 20
	lengthBytes     = 4
)

// The bits of a request's third number.
const (
	stopBit = 1 << iota
	lingerBit
	backgroundBit
	// orphanShift is where a process ID begins among them.
	orphanShift = 32
)

// request goes from the wrapper to the guardian. With Argv it starts a command, whose standard files
// come along. With Orphan it adopts one, and otherwise it signals one.
type request struct {
	// ID is the wrapper's name for the command.
	ID uint64
	Program
	Signal syscall.Signal
	// Stop makes the signal the start of an orderly stop, in which descendants may outlast the command.
	Stop bool
	// Orphan is the process that is to become the command.
	Orphan int
}

// notice goes from the guardian to the wrapper. Each tells one thing of the command with an ID.
type notice struct {
	ID uint64
	// PID means that it has started, and StartError that it could not.
	PID        int
	StartError string
	// Exited means that it has, with Status.
	Exited bool
	Status syscall.WaitStatus
	Usage  Usage
	// Gone means that no descendant is left.
	Gone bool
}

func boolNumber(set bool) uint64 {
	if set {
		return 1
	}
	return 0
}

func (r request) appendTo(out []byte) []byte {
	var ids []byte
	if user := r.User; user != nil {
		ids, _ = binary.Append(nil, binary.BigEndian, append([]uint32{user.Uid, user.Gid}, user.Groups...)) // numbers always fit
	}
	bits := boolNumber(r.Stop)*stopBit | boolNumber(r.Linger)*lingerBit | boolNumber(r.Background)*backgroundBit
	bits |= uint64(r.Orphan) << orphanShift
	numbers := []uint64{r.ID, uint64(r.Signal), bits, uint64(len(r.Argv))}
	// Both cgroups share one text, since an older wrapper sends only three before the arguments.
	cgroups := strings.TrimSuffix(r.Cgroup+"\x00"+r.CPUCgroup, "\x00")
	return appendMessage(out, numbers, []string{r.Dir, cgroups, string(ids)}, r.Argv, r.Env)
}

func parseRequest(body []byte) request {
	n, texts := parseMessage(body, 4)
	argvAndEnv := texts[3:]
	program := Program{Dir: texts[0], Argv: argvAndEnv[:n[3]], Env: argvAndEnv[n[3]:], Linger: n[2]&lingerBit != 0}
	program.Cgroup, program.CPUCgroup, _ = strings.Cut(texts[1], "\x00")
	program.Background = n[2]&backgroundBit != 0
	if ids := make([]uint32, len(texts[2])/4); len(ids) > 0 {
		_, _ = binary.Decode([]byte(texts[2]), binary.BigEndian, ids) // the sizes agree
		program.User = &syscall.Credential{Uid: ids[0], Gid: ids[1], Groups: ids[2:]}
	}
	return request{ID: n[0], Signal: syscall.Signal(n[1]), Stop: n[2]&stopBit != 0, Orphan: int(n[2] >> orphanShift), Program: program}
}

func (n notice) appendTo(out []byte) []byte {
	numbers := []uint64{n.ID, uint64(n.PID), boolNumber(n.Exited), uint64(n.Status), boolNumber(n.Gone)}
	texts := []string{n.StartError}
	// The usage travels as a further text, which an older wrapper passes over.
	if n.Usage != (Usage{}) {
		usage, _ := binary.Append(nil, binary.BigEndian, []int64{int64(n.Usage.CPU), n.Usage.PeakMemoryBytes}) // numbers always fit
		texts = append(texts, string(usage))
	}
	return appendMessage(out, numbers, texts)
}

func parseNotice(body []byte) notice {
	n, texts := parseMessage(body, 5)
	told := notice{ID: n[0], PID: int(n[1]), Exited: n[2] == 1, Status: syscall.WaitStatus(n[3]), Gone: n[4] == 1, StartError: texts[0]}
	if len(texts) > 1 {
		usage, _ := parseMessage([]byte(texts[1]), 2)
		told.Usage = Usage{CPU: time.Duration(usage[0]), PeakMemoryBytes: int64(usage[1])}
	}
	return told
}

func appendMessage(out []byte, numbers []uint64, lists ...[]string) []byte {
	start := len(out)
	out = append(out, make([]byte, lengthBytes)...)
	for _, number := range numbers {
		out = binary.BigEndian.AppendUint64(out, number)
	}
	for _, list := range lists {
		for _, text := range list {
			out = append(binary.BigEndian.AppendUint32(out, uint32(len(text))), text...)
		}
	}
	binary.BigEndian.PutUint32(out[start:], uint32(len(out)-start-lengthBytes))
	return out
}

// parseMessage splits a body into count numbers, and the texts that follow them.
func parseMessage(body []byte, count int) (numbers []uint64, texts []string) {
	for ; len(numbers) < count; body = body[8:] {
		numbers = append(numbers, binary.BigEndian.Uint64(body))
	}
	all := string(body) // one allocation for all texts
	for at := 0; at < len(body); {
		end := at + lengthBytes + int(binary.BigEndian.Uint32(body[at:]))
		texts = append(texts, all[at+lengthBytes:end])
		at = end
	}
	return numbers, texts
}

// eachMessage passes on each message until the stream ends. The body is valid only during the call.
func eachMessage(from io.Reader, handle func(body []byte)) {
	for body, err := readMessage(from, nil); err == nil; body, err = readMessage(from, body) {
		handle(body)
	}
}

// readMessage returns the body of the next message. It reuses buffer.
func readMessage(from io.Reader, buffer []byte) ([]byte, error) {
	buffer = slices.Grow(buffer[:0], lengthBytes)[:lengthBytes]
	if _, err := io.ReadFull(from, buffer); err != nil {
		return nil, err
	}
	size := int(binary.BigEndian.Uint32(buffer))
	if size > maxMessageBytes {
		return nil, errors.New("oversized message")
	}
	buffer = slices.Grow(buffer[:0], size)[:size]
	_, err := io.ReadFull(from, buffer)
	return buffer, err
}

// socket is the guardian's end. It blocks, which wakes fewer threads than the runtime's poller would.
type socket struct {
	fd int
	// control has room for the descriptors of one request.
	control []byte
	// files holds the descriptors that have come, in order, with -1 for any that found no room.
	files []int
}

// Read also collects the descriptors that come with the bytes.
func (s *socket) Read(into []byte) (int, error) {
	for {
		n, controlBytes, flags, _, err := syscall.Recvmsg(s.fd, into, s.control, 0)
		if errors.Is(err, syscall.EINTR) {
			continue
		}
		if err != nil || n == 0 {
			return 0, errors.Join(io.EOF, err)
		}
		var fds []int
		if controls, err := syscall.ParseSocketControlMessage(s.control[:controlBytes]); err == nil && len(controls) > 0 {
			fds, _ = syscall.ParseUnixRights(&controls[0]) // their absence is reported when they are needed
		}
		for _, fd := range fds {
			syscall.CloseOnExec(fd)
		}
		if len(fds) > 0 || flags&syscall.MSG_CTRUNC != 0 {
			s.files = append(s.files, append(fds, -1, -1, -1)[:stdioFiles]...)
		}
		return n, nil
	}
}

// takeFiles returns the descriptors of the request that has just been read, without those that found no room.
func (s *socket) takeFiles() (fds []int) {
	count := min(len(s.files), stdioFiles)
	fds = slices.Clone(s.files[:count])
	s.files = s.files[count:]
	return slices.DeleteFunc(fds, func(fd int) bool { return fd < 0 })
}

// send writes to the wrapper. It can fail only if the wrapper has gone, which the next Read notices.
func (s *socket) send(message []byte) {
	for len(message) > 0 {
		n, err := syscall.Write(s.fd, message)
		if err != nil && !errors.Is(err, syscall.EINTR) {
			return
		}
		message = message[max(n, 0):]
	}
}
