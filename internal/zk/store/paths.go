package store

import (
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"path"
	"strconv"
	"strings"
)

// The names below a job's directory.
const (
	recordsDir  = "/attempts"
	aliveDir    = "/alive"
	workersDir  = "/workers"
	logDir      = "/log"
	controlDir  = "/control"
	mastersDir  = "/masters"
	requestsDir = "/requests"
	keysDir     = "/keys"
	journalDir  = "/tasks"

	epochName    = "/epoch"
	leaderName   = "/leader"
	headName     = "/head"
	uploadMarker = "/uploading"

	cancelName = "cancel"
	pauseName  = "pause"
	grantName  = "/grant"
	// A marker is an ephemeral sibling of a liveness node, named "TOKEN.leaving", "TOKEN.ROLLCALL" or "TOKEN.outlivedGENERATION".
	markerSeparator = "."
	leavingMarker   = "leaving"
)

// randomBytes is the size of a UID, and of the random part of a token.
const randomBytes = 8

// jobDir is the path of a job's data, ROOT/data/UID. Its methods give the paths of the job's znodes.
type jobDir string

func (d jobDir) child(name string) string { return string(d) + name }

func (d jobDir) epoch() string   { return d.child(epochName) }
func (d jobDir) leader() string  { return d.child(leaderName) }
func (d jobDir) head() string    { return d.child(headName) }
func (d jobDir) phase() string   { return d.child("/phase") }
func (d jobDir) cancel() string  { return d.control(cancelName) }
func (d jobDir) restart() string { return d.control("restart") }

func (d jobDir) control(name string) string { return d.child(controlDir + "/" + name) }
func (d jobDir) request(name string) string { return d.child(requestsDir + "/" + name) }

// ticket is the job's entry in the cluster's queue, which lies outside the job's directory.
func (d jobDir) ticket() string {
	root, uid := path.Dir(path.Dir(string(d))), path.Base(string(d))
	return root + clusterDir + ticketsDir + "/" + uid
}

func (d jobDir) numbered(dir string, number int64) string {
	return d.child(dir + "/" + strconv.FormatInt(number, 10))
}

func (d jobDir) workerPage(index int) string          { return d.numbered(workersDir, int64(index)) }
func (d jobDir) journalPage(index int) string         { return d.numbered(journalDir, int64(index)) }
func (d jobDir) eventPage(index int64) string         { return d.numbered(logDir, index) }
func (d jobDir) keyScope(generation int64) string     { return d.numbered(keysDir, generation) }
func (d jobDir) bucket(dir string, bucket int) string { return d.numbered(dir, int64(bucket)) }

func (d jobDir) attempt(dir, token string) string {
	bucket, _, _ := strings.Cut(token, "-")
	return d.child(dir + "/" + bucket + "/" + token)
}

func (d jobDir) record(token string) string { return d.attempt(recordsDir, token) }
func (d jobDir) alive(token string) string  { return d.attempt(aliveDir, token) }
func (d jobDir) grant(token string) string  { return d.record(token) + grantName }

func (d jobDir) marker(token, marker string) string {
	return d.alive(token) + markerSeparator + marker
}

// pathsOf returns the path of each item, for one pipelined read.
func pathsOf[T any](items []T, pathOf func(T) string) []string {
	paths := make([]string, len(items))
	for i, item := range items {
		paths[i] = pathOf(item)
	}
	return paths
}

// NewToken names a new attempt. A token starts with the number of the bucket that holds its znodes.
func NewToken(bucket int) string { return fmt.Sprintf("%d-%s", bucket, RandomHex(randomBytes)) }

// bucketOf returns the bucket of a token, or -1 if name is no token.
func bucketOf(name string) int {
	prefix, random, _ := strings.Cut(name, "-")
	bucket, err := strconv.Atoi(prefix)
	if err != nil || strconv.Itoa(bucket) != prefix || !isRandomName(random) {
		return -1
	}
	return bucket
}

// RandomHex returns n random bytes in hexadecimal.
func RandomHex(n int) string {
	raw := make([]byte, n)
	_, _ = rand.Read(raw) // it never fails
	return hex.EncodeToString(raw)
}

func isRandomName(s string) bool {
	return len(s) == 2*randomBytes && strings.Trim(s, "0123456789abcdef") == ""
}
