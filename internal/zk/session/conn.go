// Package session is Muster's only user of the ZooKeeper client. It gives the client what it lacks:
// a connection that is one session, contexts, bounded handshakes, honest errors for lost replies,
// watches that survive reconnects, size checks, fresh name lookups and a chroot.
//
// It knows nothing of what Muster stores, and may use base and job.
package session

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// Errors of a session and of its calls.
var (
	ErrExpired        = errors.New("the ZooKeeper session has expired")
	ErrClosed         = errors.New("the ZooKeeper session is closed")
	ErrUnknownOutcome = errors.New("ZooKeeper's reply was lost")
	ErrTooLarge       = errors.New("the transaction is too large for ZooKeeper")

	ErrNoNode     = errors.New("no such znode")
	ErrNodeExists = errors.New("the znode exists")
	ErrBadVersion = errors.New("the znode has changed")
	ErrNotEmpty   = errors.New("the znode has children")
	ErrQuota      = errors.New("the ZooKeeper quota is exceeded")
)

// Conn is ZooKeeper as the rest of Muster sees it. Reads wait out a disconnection.
type Conn interface {
	// Get reads znodes, pipelined. A missing or forbidden one is no error of the call.
	Get(ctx context.Context, paths ...string) ([]Node, error)
	// List is Get for the names of children.
	List(ctx context.Context, paths ...string) ([]Node, error)
	// Multi applies all ops or none. After ErrUnknownOutcome either may be true; after an *OpError, none.
	Multi(ctx context.Context, ops ...Op) error
	// Sync makes later reads see every write that had finished before it.
	Sync(ctx context.Context) error
	// Watch calls changed once what a later Get or List of path returned may be out of date, which
	// includes every reconnect. Changed must not block.
	Watch(path string, changed func()) (stop func())
}

// Node is a znode as read.
type Node struct {
	// Err is nil, or wraps ErrNoNode or job.ErrDenied.
	Err      error
	Data     []byte
	Children []string
	// NumChildren is set by Get as well.
	NumChildren int
	Version     int32
	// Created and Modified are places in ZooKeeper's order of writes.
	Created, Modified int64
	// ModifiedAt is the time of Modified by the server's clock.
	ModifiedAt time.Time
	// Owner is the session of an ephemeral znode.
	Owner int64
}

// Missing reports whether the znode did not exist.
func (n Node) Missing() bool { return errors.Is(n.Err, ErrNoNode) }

// OpKind says what an Op does.
type OpKind int

// The kinds of Op.
const (
	Create OpKind = iota
	CreateEphemeral
	Set
	Delete
	Check
)

// AnyVersion matches every version of a znode.
const AnyVersion = -1

// Op is one step of a transaction.
type Op struct {
	Kind    OpKind
	Path    string
	Data    []byte
	Version int32
	// WaitsForQuota makes the whole transaction wait for room under a quota, instead of failing with ErrQuota. It is
	// for what must not be lost, such as the end of a worker.
	WaitsForQuota bool
}

// OpError names the step that made ZooKeeper refuse a transaction.
type OpError struct {
	Index int
	Path  string
	Err   error
}

func (e *OpError) Error() string { return fmt.Sprintf("%s: %v", e.Path, e.Err) }
func (e *OpError) Unwrap() error { return e.Err }
