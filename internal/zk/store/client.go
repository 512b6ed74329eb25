package store

import (
	"context"
	"errors"
	"path"
	"slices"
	"strings"

	"github.com/sirupsen/logrus"

	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/internal/base/logqueue"
	"github.com/muster/muster/internal/base/notify"
	"github.com/muster/muster/internal/zk/session"
	"github.com/muster/muster/job"
)

// Client is a Root on a connection of its own.
type Client struct {
	Root
	Keeper *session.Keeper
	// Servers is as the user has given it.
	Servers string
	// Log never waits for its reader.
	Log      logrus.FieldLogger
	flushLog func()
	// private means that the client has credentials, and so creates znodes that only it may use.
	private bool
	auth    string
}

// Connect reaches ZooKeeper within the session timeout, or fails.
func Connect(ctx context.Context, cfg Config) (*Client, error) {
	sessionConfig, root, err := cfg.Resolve()
	if err != nil {
		return nil, err
	}
	log := logqueue.New(sessionConfig.Log)
	sessionConfig.Log = log
	keeper, err := session.Keep(ctx, sessionConfig)
	if err != nil {
		log.Flush()
		return nil, err
	}
	return &Client{
		Root:     NewRoot(keeper, root),
		Keeper:   keeper,
		Servers:  cfg.servers(),
		Log:      log,
		flushLog: log.Flush,
		private:  sessionConfig.Auth != "",
		auth:     sessionConfig.Auth,
	}, nil
}

// Credentials returns the client's user:password, and the password alone. Both are empty if it has none.
func (c *Client) Credentials() []string {
	_, password, _ := strings.Cut(c.auth, ":")
	return []string{c.auth, password}
}

// Close ends the session, and then lets the log catch up.
func (c *Client) Close() {
	c.Keeper.Close()
	c.flushLog()
}

// Prepare creates the root where it is missing, and warns if credentials do not protect it.
func (c *Client) Prepare(ctx context.Context) error {
	current, err := c.Keeper.Session(ctx)
	if err != nil {
		return err
	}
	// A server that is set up wrongly is found out before anything is left on it. A plain denial is left to the
	// step that meets it.
	err = current.CheckCreate(ctx, c.jobsDir())
	if _, misconfigured := errors.AsType[*session.SetupError](err); misconfigured || errors.Is(err, session.ErrQuota) {
		return err
	}
	if current.IsClickHouseKeeper(ctx) {
		c.Log.Warnf("this server is ClickHouse Keeper: %s; %s", session.KeeperProblem, session.KeeperFix)
	}
	if err := current.CreateChroot(ctx); err != nil {
		return err
	}
	if err := c.Root.Prepare(ctx); err != nil {
		return err
	}
	for _, path := range []string{c.path, c.jobsDir(), c.dataDir()} {
		exposed, err := c.Exposed(ctx, path)
		if err != nil {
			return err
		}
		if exposed {
			c.Log.Warnf("%s is world-writable: new jobs are private, but anyone who reaches ZooKeeper can remove or replace them; "+
				"use a fresh --zk-root, or restrict its ACL", path)
			break
		}
	}
	return nil
}

// CheckAccess finds out whether jobs can be listed and created, and changes nothing.
func (c *Client) CheckAccess(ctx context.Context) error {
	if _, err := c.IDs(ctx); err != nil {
		return err
	}
	current, err := c.Keeper.Session(ctx)
	if err != nil {
		return err
	}
	return current.CheckCreate(ctx, c.jobsDir())
}

// WarnIfOverQuota tells a reader that a job cannot store what happens to it. On a server without quotas that
// costs one read.
func (c *Client) WarnIfOverQuota(ctx context.Context, j *Job) {
	if current := c.Keeper.Latest(); current.HasQuotas(ctx) {
		if err := current.CheckCreate(ctx, j.dir.child(controlDir)); errors.Is(err, session.ErrQuota) {
			c.Log.Warnf("job %s cannot store what happens to it, so a worker that has ended may be shown as running: %v",
				j.Def.GetId(), err)
		}
	}
}

// Exposed reports whether the client has credentials and yet anybody may write to path.
func (c *Client) Exposed(ctx context.Context, path string) (bool, error) {
	access, err := c.access(ctx, path)
	return access.WorldWritable, err
}

// access says who may use a znode. A missing znode counts as private, and so does any znode if the client has no
// credentials to protect.
func (c *Client) access(ctx context.Context, path string) (session.Access, error) {
	for c.private {
		current, err := c.Keeper.Session(ctx)
		if err != nil {
			return session.Access{}, err
		}
		access, err := current.Access(ctx, path)
		if errors.Is(err, session.ErrNoNode) {
			break
		}
		if !errors.Is(err, session.ErrExpired) {
			return access, err
		}
	}
	return session.Access{Private: true}, nil
}

// Trust refuses a job that is not private to the client's credentials, if it has any: anybody could have
// made such a job, know its secret and give its workers orders.
func (c *Client) Trust(ctx context.Context, j *Job) error {
	for _, path := range []string{c.jobPath(j.Def.GetId()), string(j.dir)} {
		access, err := c.access(ctx, path)
		if err != nil {
			return err
		}
		if !access.Private {
			return fault.New(job.ErrDenied,
				"job %s was created without credentials, or its ACL has been widened, so others can control it; "+
					"use it without credentials, or remove it and create it again with them", j.Def.GetId())
		}
	}
	return nil
}

// Await opens a job, waiting until it exists.
func (c *Client) Await(ctx context.Context, id string) (*Job, error) {
	if err := job.ValidateID(id); err != nil {
		return nil, err
	}
	bell := notify.NewBell()
	watched := []string{c.jobPath(id)}
	for last := watched[0]; last != "/"; last = path.Dir(last) {
		watched = append(watched, path.Dir(last))
	}
	for _, watch := range watched {
		defer c.conn.Watch(watch, bell.Ring)()
	}
	for first := true; ; first = false {
		j, err := c.Open(ctx, id)
		if !errors.Is(err, job.ErrNotFound) {
			return j, err
		}
		if first {
			c.Log.Infof("waiting for job %s to be created", id)
		}
		if err := c.watchNearestParent(ctx, watched, bell); err != nil {
			return nil, err
		}
		if err := bell.Wait(ctx); err != nil {
			return nil, err
		}
	}
}

// watchNearestParent keeps a wrong password from looking like a job that never comes. ZooKeeper does not
// tell a watcher of a znode that it may not read, but does tell it of a change to a parent that it may.
func (c *Client) watchNearestParent(ctx context.Context, lineage []string, bell notify.Bell) error {
	for i := 1; i < len(lineage); i++ {
		nodes, err := c.conn.List(ctx, lineage[i])
		if err != nil {
			return err
		}
		if slices.Contains(nodes[0].Children, path.Base(lineage[i-1])) {
			bell.Ring() // it has just appeared
		}
		if !nodes[0].Missing() {
			if !strings.HasPrefix(lineage[i], c.path) {
				return nil // the parents of the root need not be readable
			}
			return nodes[0].Err
		}
	}
	return nil
}
