package httpserve

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"strconv"
	"strings"
	"syscall"

	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/job"
)

// Ports is the range from which a process takes every port that no other setting names. The zero Ports stands for any
// free port.
type Ports struct{ first, last int }

// ParsePorts reads a port, a range such as 7100-7199, or "" for any. Its errors wrap job.ErrInvalid.
func ParsePorts(value string) (Ports, error) {
	if value == "" {
		return Ports{}, nil
	}
	from, to, isRange := strings.Cut(value, "-")
	if !isRange {
		to = from
	}
	first, firstErr := strconv.ParseUint(strings.TrimSpace(from), 10, 16)
	last, lastErr := strconv.ParseUint(strings.TrimSpace(to), 10, 16)
	if firstErr != nil || lastErr != nil || first == 0 || first > last {
		return Ports{}, fault.New(job.ErrInvalid, "bad --ports %q; give a port from 1 to 65535, or a range such as 7100-7199", value)
	}
	return Ports{first: int(first), last: int(last)}, nil
}

// Require refuses a range of fewer ports than are needed. Why says what they are needed for.
func (p Ports) Require(needed int, why string) error {
	if p == (Ports{}) || p.count() >= needed {
		return nil
	}
	return fault.New(job.ErrInvalid, "--ports %s is too narrow: up to %d ports are needed, %s", p, needed, why)
}

func (p Ports) count() int { return p.last - p.first + 1 }

func (p Ports) String() string {
	if p.first == p.last {
		return strconv.Itoa(p.first)
	}
	return fmt.Sprintf("%d-%d", p.first, p.last)
}

// Listen opens a free port of the range.
func (p Ports) Listen(host string) (net.Listener, error) {
	listener, mark, err := p.Reserve(host)
	if err == nil {
		_ = mark.Close() // the listener now keeps others away
	}
	return listener, err
}

// Reserve is Listen for a port that is to be handed to a command. Until the mark is closed, no process of Muster's takes
// the port, even when the listener has been closed and the command has not yet opened its own.
func (p Ports) Reserve(host string) (listener net.Listener, mark io.Closer, err error) {
	if p == (Ports{}) {
		// The kernel chooses among so many ports that no mark is needed.
		listener, err = listenOnFreePort(host)
		return listener, io.NopCloser(nil), err
	}
	// A port on which old connections linger comes last, since a command may be unable to open it.
	for _, config := range []net.ListenConfig{{Control: noReuse}, {}} {
		start := rand.IntN(p.count())
		for i := range p.count() {
			listener, mark, err = reserve(config, host, strconv.Itoa(p.first+(start+i)%p.count()))
			if !errors.Is(err, syscall.EADDRINUSE) {
				return listener, mark, err
			}
		}
	}
	return nil, nil, fmt.Errorf("no port of --ports %s is free; give a wider range", p)
}

// reserve opens one port. Its mark is the UDP port of the same number on loopback, which all processes of the host can
// see, and which the kernel frees when its holder dies.
func reserve(config net.ListenConfig, host, port string) (net.Listener, io.Closer, error) {
	mark, err := new(net.ListenConfig).ListenPacket(context.Background(), "udp", net.JoinHostPort("127.0.0.1", port))
	if err != nil {
		return nil, nil, err
	}
	listener, err := listenTCP(context.Background(), config, net.JoinHostPort(host, port))
	if err != nil {
		return nil, nil, errors.Join(err, mark.Close())
	}
	return listener, mark, nil
}
