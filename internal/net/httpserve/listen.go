package httpserve

import (
	"cmp"
	"context"
	"crypto/tls"
	"net"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/internal/net/link"
	"github.com/muster/muster/job"
)

const defaultPort = "7070"

// Listener is an open port, and what others need to know to reach it.
type Listener struct {
	net.Listener
	// Address is the host:port that others should use.
	Address string
	// CertificateHash is nil without TLS.
	CertificateHash []byte
}

// Host is Address without its port.
func (l *Listener) Host() string {
	host, _, _ := net.SplitHostPort(l.Address)
	return host
}

// URL is the address of the page.
func (l *Listener) URL() string { return URL(l.Address, l.CertificateHash) }

// URL is the address of another server's page, from what that server has published.
func URL(address string, certificateHash []byte) string {
	if len(certificateHash) > 0 {
		return "https://" + address + "/"
	}
	return "http://" + address + "/"
}

// Listen opens address, whose host defaults to localIP and whose port to 7070 or else one of ports. Advertise may
// replace the host, the port or both in the address that others are given. Secure is nil without TLS.
func Listen(ctx context.Context, address, advertise string, ports Ports, secure *tls.Config, localIP netip.Addr) (*Listener, error) {
	if secure != nil && len(secure.Certificates) != 1 {
		return nil, fault.New(job.ErrInvalid, "serving TLS needs one certificate; give --tls-cert and --tls-key")
	}
	host, port, err := splitAddress("listen", cmp.Or(address, localIP.String()))
	if err != nil {
		return nil, err
	}
	advertisedHost, advertisedPort, err := splitAddress("advertise", advertise)
	if err != nil {
		return nil, err
	}
	listener, err := listenTCP(ctx, net.ListenConfig{}, net.JoinHostPort(host, cmp.Or(port, defaultPort)))
	if err != nil && port == "" {
		listener, err = ports.Listen(host)
	}
	if err != nil {
		return nil, fault.New(job.ErrInvalid, "%v; choose another address with --listen", err)
	}
	bound := listener.Addr().(*net.TCPAddr)
	if bound.IP.IsUnspecified() {
		host = reachableHost(ctx, localIP)
	}
	l := &Listener{
		Listener: listener,
		Address:  net.JoinHostPort(cmp.Or(advertisedHost, host), cmp.Or(advertisedPort, strconv.Itoa(bound.Port))),
	}
	if secure != nil {
		l.Listener = tls.NewListener(listener, secure)
		l.CertificateHash = link.CertificateHash(secure.Certificates[0].Certificate[0])
	}
	return l, nil
}

// reachableHost is the host to give others for a port that is open on all addresses.
func reachableHost(ctx context.Context, localIP netip.Addr) string {
	// ZooKeeper on loopback says nothing of how other hosts come here.
	if name, err := os.Hostname(); localIP.IsLoopback() && err == nil && resolves(ctx, name) {
		return name
	}
	return localIP.String()
}

func resolves(ctx context.Context, name string) bool {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	_, err := net.DefaultResolver.LookupHost(ctx, name)
	return err == nil
}

// splitAddress reads host, host:port or :port. Setting names the flag in an error.
func splitAddress(setting, address string) (host, port string, err error) {
	host, port, err = net.SplitHostPort(address)
	if err != nil {
		host = strings.Trim(address, "[]")
	}
	_, notIP := netip.ParseAddr(host)
	_, notNumber := strconv.Atoi(host)
	_, badPort := strconv.ParseUint(cmp.Or(port, "0"), 10, 16)
	badName := notIP != nil && strings.ContainsAny(host, ":/ ")
	barePort := notNumber == nil
	if badName || barePort || badPort != nil {
		return "", "", fault.New(job.ErrInvalid, "bad --%s %q; write it like 10.0.0.5:7070, node1 or :7070", setting, address)
	}
	return host, port, nil
}
