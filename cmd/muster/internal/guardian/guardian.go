// Package guardian makes the binary a guardian, when a wrapper has started it as one. It is imported for that effect alone.
//
// It acts while packages are being initialised, so that a guardian does not pay time and memory for the tables of libraries that
// it never uses. Go initialises a package as soon as its imports allow. So this one may use only proctree, and neither may import
// net or regexp, which come late. A test holds them to that.
package guardian

import (
	"fmt"
	"os"

	"github.com/muster/muster/internal/runner/proctree"
)

// exitUsage is the binary's exit code for bad usage.
const exitUsage = 2

func init() {
	if len(os.Args) != 2 || os.Args[1] != proctree.GuardianVerb {
		return
	}
	if err := proctree.Guard(); err != nil {
		fmt.Fprintln(os.Stderr, "muster:", err)
		os.Exit(exitUsage)
	}
	os.Exit(0)
}
