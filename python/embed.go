// Package python holds the source of the Python client, so that the binary can offer it to commands that have not installed it.
package python

import "embed"

// Source has the package in the folder muster, and in the folder shim the module that finds it. The folder preload has the
// code of a warm interpreter. These files and their layout serve the binary, and change with it.
//
//go:embed muster/*.py shim/muster.py preload/*.py
var Source embed.FS
