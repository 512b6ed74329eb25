package httpserve

import (
	"net"
	"testing"

	"github.com/muster/muster/internal/testkit/rig"
)

func TestAPortThatIsHandedToACommandIsKeptFromOtherProcesses(t *testing.T) {
	address := rig.FreeAddress()
	host, port, _ := net.SplitHostPort(address)
	ports := rig.Must(ParsePorts(port))
	listener, mark, err := ports.Reserve(host)
	rig.OK(t, err)
	rig.OK(t, listener.Close())
	if _, err := ports.Listen(host); err == nil {
		t.Fatal("the port was taken before the command could open it")
	}
	rig.OK(t, rig.Must(net.Listen("tcp", address)).Close())
	rig.OK(t, mark.Close())
	rig.OK(t, rig.Must(ports.Listen(host)).Close())
}
