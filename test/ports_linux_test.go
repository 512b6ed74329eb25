package test

import (
	"fmt"
	"net"
	"strconv"
	"testing"

	psnet "github.com/shirou/gopsutil/v4/net"

	"github.com/muster/muster/internal/testkit/rig"
)

// listeningPorts returns the TCP ports on which a process listens.
func listeningPorts(p *rig.Process) (ports []int) {
	for _, socket := range rig.Must(psnet.ConnectionsPid("tcp", int32(p.PID()))) {
		if socket.Status == "LISTEN" {
			ports = append(ports, int(socket.Laddr.Port))
		}
	}
	return ports
}

func TestProcessesOpenOnlyThePortsTheyAreGiven(t *testing.T) {
	s := onEmbedded(t).site()
	// The range lies below those from which the kernel and other tests choose.
	const first, last = 7300, 7359
	ports := fmt.Sprintf("--ports=%d-%d", first, last)
	inRange := func(port int) {
		t.Helper()
		if port < first || port > last {
			t.Errorf("port %d is outside %s", port, ports)
		}
	}
	s.muster("scheduler", ports).Expect(2, "too narrow", "--max-jobs")
	s.launchAgent("wide", 30, ports).Expect(2, "up to 61 ports")
	s.muster("master", "--ports=9-1").Expect(2, "bad --ports")

	listen := rig.FreeAddress()
	scheduler := s.scheduler(ports, "--max-jobs=4", "--listen", listen)
	agent := s.agent("a", 2, ports)
	submit := s.submit("group", `echo "port $MASTER_PORT"; sleep 600`, "-n", "2")
	inRange(rig.Must(strconv.Atoi(submit.Out.Await(s, `port (\d+)\n`)[1])))
	_, httpPort, _ := net.SplitHostPort(listen)
	for _, p := range []*rig.Process{scheduler, agent} {
		open := listeningPorts(p)
		if len(open) < 2 {
			t.Errorf("%v listens only on %v", p.Args, open)
		}
		for _, port := range open {
			if strconv.Itoa(port) != httpPort {
				inRange(port)
			}
		}
	}

	// A pinned port serves one process after the other, and never two at once.
	_, pinned, _ := net.SplitHostPort(rig.FreeAddress())
	s.master("-n", "1")
	wrapper := s.worker(0, "--ports", pinned)
	s.up(0, 1)
	wrapper.Err.Await(s, "MASTER_PORT may be any port")
	equal(s, fmt.Sprint(listeningPorts(wrapper)), "["+pinned+"]")
	s.muster("worker", "--ports", pinned, "true").Expect(1, "no port of --ports "+pinned+" is free")
	wrapper.Kill()
	s.worker(0, "--ports", pinned)
	s.up(0, 2)
}
