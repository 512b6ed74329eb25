package proctree

import (
	"bytes"
	"fmt"
	"os"
	"reflect"
	"syscall"
	"testing"

	"github.com/muster/muster/internal/testkit/rig"
)

// Where the guardian is started by its path, an upgrade can give an old wrapper a new guardian. So the bytes must
// stay those in testdata, which are a released build's.
func TestTheBytesBetweenAWrapperAndItsGuardian(t *testing.T) {
	user := &syscall.Credential{Uid: 1, Gid: 2, Groups: []uint32{3}}
	program := Program{Argv: []string{"sh", "-c"}, Env: []string{"A=1"}, Dir: "/d", User: user, Cgroup: "/c"}
	asked := request{ID: 7, Program: program, Signal: syscall.SIGTERM, Stop: true}
	told := notice{ID: 7, PID: 99, StartError: "no", Exited: true, Status: 256, Gone: true}
	got := fmt.Sprintf("request: %x\nnotice: %x\n", asked.appendTo(nil), told.appendTo(nil))
	if want := string(rig.Must(os.ReadFile("testdata/wire.txt"))); got != want {
		t.Errorf("the bytes have changed; got\n%s\nwant\n%s", got, want)
	}

	stream := bytes.NewReader(told.appendTo(asked.appendTo(nil)))
	if back := parseRequest(rig.Must(readMessage(stream, nil))); !reflect.DeepEqual(back, asked) {
		t.Errorf("the request came back as %+v", back)
	}
	if back := parseNotice(rig.Must(readMessage(stream, nil))); back != told {
		t.Errorf("the notice came back as %+v", back)
	}
}

func TestEitherCgroupReachesTheGuardian(t *testing.T) {
	for _, want := range []Program{{CPUCgroup: "/cpu"}, {Cgroup: "/memory"}, {Cgroup: "/memory", CPUCgroup: "/cpu"}} {
		got := parseRequest(request{Program: want}.appendTo(nil)[lengthBytes:])
		if got.Cgroup != want.Cgroup || got.CPUCgroup != want.CPUCgroup {
			t.Errorf("%+v arrives as %+v", want, got.Program)
		}
	}
}
