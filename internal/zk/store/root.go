package store

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/model/queue"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/zk/session"
	"github.com/muster/muster/job"
)

const (
	// workersPerBucket is about how many attempts one listing returns.
	workersPerBucket = 128
	// maxBuckets lets one transaction create a job of any size.
	maxBuckets = 512
)

// Root is the znode under which all jobs live.
type Root struct {
	conn session.Conn
	path string
}

// NewRoot returns the root at path.
func NewRoot(conn session.Conn, path string) Root { return Root{conn: conn, path: path} }

// Path is the path of the root znode.
func (r Root) Path() string { return r.path }

func (r Root) dirOf(uid string) jobDir  { return jobDir(r.dataDir() + "/" + uid) }
func (r Root) jobsDir() string          { return r.path + "/jobs" }
func (r Root) dataDir() string          { return r.path + "/data" }
func (r Root) jobPath(id string) string { return r.jobsDir() + "/" + id }

// Prepare creates the root's own znodes where they are missing.
func (r Root) Prepare(ctx context.Context) error {
	var paths []string
	parent := ""
	for name := range strings.SplitSeq(r.path[1:], "/") {
		parent += "/" + name
		paths = append(paths, parent)
	}
	paths = append(paths, r.jobsDir(), r.dataDir())
	nodes, err := r.conn.Get(ctx, paths...)
	if err != nil {
		return err
	}
	for i, node := range nodes {
		if !node.Missing() {
			continue
		}
		if err := persist(ctx, r.conn, create(paths[i], nil)); err != nil && !errors.Is(err, session.ErrNodeExists) {
			return err
		}
	}
	return nil
}

// Open reads a job's definition.
func (r Root) Open(ctx context.Context, id string) (*Job, error) {
	if err := job.ValidateID(id); err != nil {
		return nil, err
	}
	def := &pb.Job{}
	node, err := read(ctx, r.conn, r.jobPath(id), def)
	switch {
	case err != nil:
		return nil, err
	case node.Missing():
		return nil, fault.New(job.ErrNotFound, "no job %s under %s; muster jobs lists those there are", id, r.path)
	case def.GetFormat() > jobstate.Format:
		return nil, fmt.Errorf("job %s is stored in format %d, and this Muster knows formats up to %d; upgrade Muster",
			id, def.GetFormat(), jobstate.Format)
	case !wellFormed(id, def):
		return nil, damaged(r.jobPath(id), errors.New("it is not a job's definition"))
	}
	return r.job(def), nil
}

// OpenExactly is Open for a job that must not be a later one of the same ID.
func (r Root) OpenExactly(ctx context.Context, id, uid string) (*Job, error) {
	j, err := r.Open(ctx, id)
	if err == nil && j.Def.GetUid() != uid {
		return nil, j.removed()
	}
	return j, err
}

// wellFormed tells a job's definition from other bytes that happen to decode.
func wellFormed(id string, def *pb.Job) bool {
	size := def.GetSpec().GetWorkers()
	sized := size >= 1 && size <= job.MaxWorkers || size == 0 && jobstate.IsTaskJob(def.GetSpec())
	bucketed := def.GetBuckets() >= 1 && def.GetBuckets() <= maxBuckets
	return def.GetFormat() > 0 && def.GetId() == id && isRandomName(def.GetUid()) && sized && bucketed
}

func (r Root) job(def *pb.Job) *Job {
	return &Job{Def: def, conn: r.conn, dir: r.dirOf(def.GetUid())}
}

// Define makes the definition of a new job.
func Define(id string, spec job.Spec, now time.Time) *pb.Job {
	return &pb.Job{
		Format:            jobstate.Format,
		Id:                id,
		Uid:               RandomHex(randomBytes),
		Spec:              jobstate.NewSpec(spec),
		CreatedUnixMicros: now.UnixMicro(),
		Buckets:           int64(min((spec.Size()+workersPerBucket-1)/workersPerBucket, maxBuckets)),
		Secret:            []byte(rand.Text()),
	}
}

// Create stores a job unless its ID is taken, and returns the job that has the ID.
func (r Root) Create(ctx context.Context, def *pb.Job) (*Job, error) {
	j := r.job(def)
	guards, err := r.linkParents(ctx, def)
	if err != nil {
		return nil, err
	}
	ops := slices.Concat([]session.Op{create(string(j.dir), nil)}, r.createOps(j, jobstate.FirstHead(def, nil)), guards)
	if err := persist(ctx, r.conn, ops...); err != nil && !errors.Is(err, session.ErrNodeExists) {
		return nil, explainGuards(err, guards)
	}
	return r.Open(ctx, def.GetId())
}

// createOps makes a job exist, in a directory that is already there.
func (r Root) createOps(j *Job, head *pb.Head) []session.Op {
	ops := []session.Op{
		create(r.jobPath(j.Def.GetId()), j.Def),
		create(j.dir.epoch(), nil),
		create(j.dir.head(), head),
		create(j.dir.phase(), head.GetPhase()),
	}
	for _, dir := range []string{recordsDir, aliveDir, workersDir, logDir, controlDir, requestsDir, keysDir} {
		ops = append(ops, create(j.dir.child(dir), nil))
	}
	for bucket := range int(j.Def.GetBuckets()) {
		ops = append(ops, create(j.dir.bucket(recordsDir, bucket), nil), create(j.dir.bucket(aliveDir, bucket), nil))
	}
	if j.Def.GetSubmission() != nil {
		ops = append(ops, create(r.clusterPath(inboxDir, j.Def.GetUid()), queue.NewTicket(j.Def)))
	}
	return ops
}

// IDs lists the names under which jobs are stored, sorted.
func (r Root) IDs(ctx context.Context) ([]string, error) {
	ids, err := children(ctx, r.conn, r.jobsDir())
	slices.Sort(ids)
	return ids, err
}
