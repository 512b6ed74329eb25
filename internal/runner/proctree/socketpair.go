package proctree

import (
	"cmp"
	"errors"
	"os"
	"syscall"
)

// SocketPair returns the wrapper's end of a new socket, and the end for another process. No other child inherits either.
func SocketPair() (ours, theirs *os.File, err error) {
	syscall.ForkLock.RLock()
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err == nil {
		syscall.CloseOnExec(pair[0])
		syscall.CloseOnExec(pair[1])
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return nil, nil, err
	}
	_ = syscall.SetNonblock(pair[0], true) // else a read takes a thread
	return os.NewFile(uintptr(pair[0]), "socket"), os.NewFile(uintptr(pair[1]), "socket"), nil
}

// writeWithRights writes a whole message to a socket, with the descriptors in rights.
func writeWithRights(socket *os.File, message, rights []byte) error {
	raw, err := socket.SyscallConn()
	if err != nil {
		return err
	}
	var sent int
	var sendErr error
	err = raw.Write(func(fd uintptr) (done bool) {
		for {
			sent, sendErr = syscall.SendmsgN(int(fd), message, rights, nil, 0)
			if !errors.Is(sendErr, syscall.EINTR) {
				return !errors.Is(sendErr, syscall.EAGAIN)
			}
		}
	})
	if err = cmp.Or(err, sendErr); err != nil || sent == len(message) {
		return err
	}
	_, err = socket.Write(message[sent:])
	return err
}

// closeWrite tells the other end of a socket that no more is coming. A socket that has closed has told it already.
func closeWrite(socket *os.File) {
	if raw, err := socket.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _ = syscall.Shutdown(int(fd), syscall.SHUT_WR) })
	}
}
