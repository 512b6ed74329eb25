// Package sockets opens TCP listeners without the defaults of Go's that are costly by the thousand.
package sockets

import (
	"context"
	"net"
	"syscall"
)

// Listen leaves out Multipath TCP, which no client here asks for.
func Listen(ctx context.Context, address string) (net.Listener, error) {
	return listen(ctx, net.ListenConfig{}, address)
}

// Any takes a free port. With SO_REUSEADDR, Linux would first search a quarter of its range in vain once that is full.
func Any(host string) (net.Listener, error) {
	return listen(context.Background(), net.ListenConfig{Control: func(_, _ string, socket syscall.RawConn) error {
		return socket.Control(func(fd uintptr) {
			_ = syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 0) // it works either way
		})
	}}, net.JoinHostPort(host, "0"))
}

func listen(ctx context.Context, config net.ListenConfig, address string) (net.Listener, error) {
	config.SetMultipathTCP(false)
	return config.Listen(ctx, "tcp", address)
}
