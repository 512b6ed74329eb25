package proctree

import (
	"bytes"
	"encoding/binary"
	"encoding/gob"
	"errors"
	"io"
	"net"
	"syscall"
)

const (
	stdioFiles = 3
	// maxMessageBytes is above the kernel's limit on arguments and environment together.
	maxMessageBytes = 16 << 20
)

// request goes from the wrapper to the guardian. With Argv it starts a command, whose standard files
// come along; otherwise it signals one.
type request struct {
	ID        uint64
	Argv, Env []string
	Signal    syscall.Signal
	// Stop makes the signal the start of an orderly stop, in which descendants may outlast the command.
	Stop bool
}

// notice goes from the guardian to the wrapper.
type notice struct {
	ID         uint64
	PID        int
	StartError string
	Exited     bool
	Status     syscall.WaitStatus
	// Gone means that no descendant is left.
	Gone bool
}

// send writes a length and then the message. Descriptors travel with the length, which is read alone.
func send(conn *net.UnixConn, message any, fds ...int) error {
	var body bytes.Buffer
	if err := gob.NewEncoder(&body).Encode(message); err != nil {
		return err
	}
	var rights []byte
	if len(fds) > 0 {
		rights = syscall.UnixRights(fds...)
	}
	if _, _, err := conn.WriteMsgUnix(binary.BigEndian.AppendUint32(nil, uint32(body.Len())), rights, nil); err != nil {
		return err
	}
	_, err := conn.Write(body.Bytes())
	return err
}

func receive(conn *net.UnixConn, message any) (fds []int, err error) {
	header, control := make([]byte, 4), make([]byte, syscall.CmsgSpace(4*stdioFiles))
	n, controlBytes, _, _, err := conn.ReadMsgUnix(header, control)
	if err != nil {
		return nil, err
	}
	if _, err := io.ReadFull(conn, header[n:]); err != nil {
		return nil, err
	}
	if controls, err := syscall.ParseSocketControlMessage(control[:controlBytes]); err == nil && len(controls) > 0 {
		fds, _ = syscall.ParseUnixRights(&controls[0]) // their absence is reported when they are needed
	}
	size := binary.BigEndian.Uint32(header)
	if size > maxMessageBytes {
		return nil, errors.New("oversized message")
	}
	body := make([]byte, size)
	if _, err := io.ReadFull(conn, body); err != nil {
		return nil, err
	}
	return fds, gob.NewDecoder(bytes.NewReader(body)).Decode(message)
}
