package httpserve

import (
	"context"
	"net"
	"syscall"
)

// listenOnFreePort takes any free port. It turns SO_REUSEADDR off: with that, Linux first searches a quarter of its
// range of ports, in vain once that quarter is full.
func listenOnFreePort(host string) (net.Listener, error) {
	return listenTCP(context.Background(), net.ListenConfig{Control: noReuse}, net.JoinHostPort(host, "0"))
}

func noReuse(_, _ string, socket syscall.RawConn) error {
	return socket.Control(func(fd uintptr) {
		_ = syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 0) // it works either way
	})
}

// listenTCP leaves out Multipath TCP, which no client here asks for.
func listenTCP(ctx context.Context, config net.ListenConfig, address string) (net.Listener, error) {
	config.SetMultipathTCP(false)
	return config.Listen(ctx, "tcp", address)
}
