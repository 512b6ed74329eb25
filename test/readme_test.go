package test

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/muster/muster/internal/testkit/rig"
)

func TestTheCommandsOfTheReadme(t *testing.T) {
	t.Parallel()
	c := newCluster(t, rig.SharedServer(t, rig.Embedded))
	var unused []string
	readme := string(rig.Must(os.ReadFile("../README.md")))
	for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)\n```").FindAllStringSubmatch(readme, -1) {
		unused = append(unused, strings.Split(block[1], "\n")...)
	}
	all, checkout, home := slices.Clone(unused), rig.Must(filepath.Abs("..")), filepath.Dir(writeFile(t, "files.txt", "a\nb\n"))
	sh(t, home, nil, "touch a b; ln -s /bin/echo convert; ln -s "+checkout+"/examples .")
	path := filepath.Dir(rig.Build(t, "cmd/muster")) + ":" + os.Getenv("PATH")
	shared := slices.Concat(
		c.env,
		[]string{"MUSTER_JOB=", "PATH=" + path, "XDG_STATE_HOME=" + home, "MUSTER_CGROUPS=false", "MUSTER_MIN_FREE_DISK=0", "STEPS=6"},
	)
	run := func(dir, start string, env ...string) *rig.Process {
		t.Helper()
		matches := func(line string) bool { return strings.HasPrefix(line, start) }
		if !slices.ContainsFunc(all, matches) {
			t.Fatalf("the README has no command %q", start)
		}
		unused = slices.DeleteFunc(unused, matches)
		return rig.Start(t, env, "sh", "-c", "cd $0; exec "+all[slices.IndexFunc(all, matches)], dir)
	}

	torch := "PATH=" + filepath.Dir(rig.Tool(t, "pytorch", "python")) + ":" + path
	single := run(home, "muster torchrun --standalone", torch, "STEPS=6", "MUSTER_LISTEN=127.0.0.1:0")
	trained := single.Expect(0).Out.Await(t, `^norm .*`)[0]
	training := append(slices.Clone(shared), torch, "MUSTER_SETTLE=10ms")
	one, other := run(home, "muster torchrun --nnodes", training...), run(home, "muster torchrun --nnodes", training...)
	contains(t, one.Expect(0, "size 4").Out.String()+other.Expect(0).Out.String(), trained)

	master := run(checkout, "muster master --job demo", shared...)
	for range 3 {
		run(checkout, "muster worker --job demo", shared...)
	}
	contains(t, run(checkout, "muster events", shared...).Expect(0).Out.String(), `"type":"worker_failed"`)
	master.Expect(0)
	contains(t, run(checkout, "muster why", shared...).Expect(0).Out.String(), "Completed after 1 restart")

	run(home, "muster map", "PATH="+path, "MUSTER_LISTEN=127.0.0.1:0").Expect(0)
	equal(t, exists(home+"/a.gz") && exists(home+"/b.gz"), true)
	master = run(home, "muster master --job conv", shared...)
	run(home, "muster worker --job conv", shared...).Expect(0)
	master.Expect(0)
	contains(t, run(home, "muster results", shared...).Expect(0).Out.String(), `"input":"b"`, `"output":"b\n"`)

	run(home, "muster agent", shared...)
	run(home, "muster scheduler", shared...)
	run(checkout, "muster submit", shared...).Expect(0, "worker_failed", "job train completed after 1 restart")

	// The first has a test of its own, and CI itself runs make.
	equal(t, slices.DeleteFunc(unused[1:], func(line string) bool { return strings.HasPrefix(line, "make ") }), []string{})
}
