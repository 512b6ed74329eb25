package test

import (
	"fmt"
	"strings"
	"testing"
)

func TestAFullLogDirStopsNoJobAndItsLossIsCounted(t *testing.T) {
	c := onEmbedded(t)
	gate, open := c.gates()
	c.master("-n1")
	wrapper := c.muster("worker", "--log-dir", t.TempDir(), "sh", "-c", gate+"echo ready; gate go; seq 10000")
	wrapper.Out.Await(c, "ready")
	limitFiles(c, wrapper, 1000)
	open("go")
	whole := wrapper.Expect(0, "cannot keep all output", "bytes of output are missing").Out.String()

	kept, note, _ := strings.Cut(c.muster("logs", "--id=0", "--attempt=1").Expect(0).Out.String(), "[muster: ")
	equal(c, strings.TrimSpace(kept), strings.TrimSpace(whole[:1000]))
	contains(c, note, fmt.Sprint(len(whole)-1000, " bytes are missing here"))
}
