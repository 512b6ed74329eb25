// Package job is the vocabulary that every part of Muster shares: what a job should be (Spec), what
// happened to it (Event) and how it stands (Snapshot). The JSON forms are the ones the CLI and the
// HTTP API print; fields are only ever added.
package job
