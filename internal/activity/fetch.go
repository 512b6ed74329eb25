package activity

import (
	"bufio"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"time"

	"google.golang.org/protobuf/encoding/protodelim"

	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/probe"
	"github.com/muster/muster/internal/proof"
)

const dialTimeout = 3 * time.Second

// secure lets only holders of the job's secret talk to each other: both sides derive the same key from
// it, and accept no other. So logs are private on the network with no certificate to set up.
func secure(secret []byte) *tls.Config {
	key := ed25519.NewKeyFromSeed(proof.Of(secret, "activity"))
	template := &x509.Certificate{}
	der, _ := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key) // a valid key cannot fail
	return &tls.Config{
		MinVersion: tls.VersionTLS13, Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key}},
		ClientAuth: tls.RequireAnyClientCert, SessionTicketsDisabled: true,
		InsecureSkipVerify: true, //nolint:gosec // VerifyConnection checks the key instead
		VerifyConnection: func(state tls.ConnectionState) error {
			if !key.Public().(ed25519.PublicKey).Equal(state.PeerCertificates[0].PublicKey) {
				return errors.New("the peer does not know the job's secret")
			}
			return nil
		},
	}
}

// Fetch calls each for every reply of a process. It returns nil when there is no more, or each declines.
func Fetch(ctx context.Context, secret []byte, target *pb.Process, request *pb.ActivityRequest, each func(*pb.Activity) bool) error {
	if target.GetProbeAddress() == "" {
		return errors.New("it has no port to ask at")
	}
	raw, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, "tcp", target.GetProbeAddress())
	if err != nil {
		return err
	}
	defer raw.Close()
	defer context.AfterFunc(ctx, func() { _ = raw.Close() })()
	conn := tls.Client(raw, secure(secret))
	request.Process = target.GetToken()
	if err = raw.SetDeadline(time.Now().Add(dialTimeout)); err == nil {
		_, err = io.WriteString(raw, probe.GuestMagic)
	}
	if err == nil {
		_, err = protodelim.MarshalTo(conn, request)
	}
	for reader := bufio.NewReader(conn); err == nil; {
		reply := &pb.Activity{}
		if err = raw.SetDeadline(time.Now().Add(patience)); err == nil {
			err = protodelim.UnmarshalFrom(reader, reply)
		}
		if err == nil && (!each(reply) || reply.GetDone()) {
			return nil
		}
	}
	return err
}
