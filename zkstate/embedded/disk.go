package embedded

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/internal/zk/tree"
	"github.com/muster/muster/job"
)

// The data folder holds one bbolt file with three buckets. Values use the wire's encoding, and end in a
// CRC-32 of the rest:
//
//	meta      "state" -> format, zxid, sum of the fingerprints of the other values (optional)
//	nodes     path -> path, data, ACL, stat
//	sessions  ID -> ID, password, timeout in milliseconds
const (
	fileName   = "muster.db"
	diskFormat = 1

	metaBucket     = "meta"
	nodesBucket    = "nodes"
	sessionsBucket = "sessions"
	stateKey       = "state"

	// A longer path is keyed by its hash, since bbolt bounds keys and ZooKeeper hardly bounds paths.
	maxKeyBytes = 1024
	// maxShownKeyBytes bounds a key in an error.
	maxShownKeyBytes = 80
	// newFileTransaction is the ID of the latest transaction in a file that was never written.
	newFileTransaction = 1
	// lockWait covers a server that has just been killed and is still being torn down.
	lockWait = 500 * time.Millisecond
)

// disk is the server's data folder, open and locked.
type disk struct {
	path string
	db   *bbolt.DB
	// readOnly shares the lock with other readers.
	readOnly bool
	// sum is the sum of the fingerprints of all stored znodes and sessions.
	sum uint64
}

// changes is one write to disk: the state after transaction zxid, as values by bucket and key. A nil value deletes.
type changes struct {
	zxid    int64
	buckets map[string]map[string]encoder
}

// openDisk opens or creates a data folder, and loads what it holds into restored and sessions.
func openDisk(dir string, restored *tree.Tree, sessions map[int64]*clientSession) (*disk, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fault.New(job.ErrInvalid, "cannot use the data folder: %v", err)
	}
	d := &disk{path: filepath.Join(dir, fileName)}
	err := createIfMissing(d.path)
	if err == nil {
		err = surviveDamage(func() error { return d.open(restored, sessions) })
	}
	if err != nil {
		return nil, d.refusal(err)
	}
	return d, nil
}

// refusal closes a disk that has failed to open, and says what to do about the error. It does nothing without one.
func (d *disk) refusal(err error) error {
	if errors.Is(err, bolterrors.ErrTimeout) {
		return fault.New(job.ErrInvalid,
			"the data folder %s is in use by another server; stop that one, or choose another --data-dir", filepath.Dir(d.path))
	}
	if err != nil {
		refusal := fault.New(job.ErrInvalid,
			"cannot open %s: %v; it is left as it is. To start with no state, move it away or choose another --data-dir", d.path, err)
		return errors.Join(refusal, d.close())
	}
	return nil
}

// createIfMissing makes a new file under another name and then renames it, so that no crash leaves an empty one.
// bbolt's lock on the draft keeps two servers from both doing so.
func createIfMissing(path string) error {
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	draft := path + ".new"
	db, err := bbolt.Open(draft, 0o600, &bbolt.Options{Timeout: lockWait})
	if errors.Is(err, bolterrors.ErrTimeout) {
		return err
	}
	if err != nil {
		return errors.Join(err, os.RemoveAll(draft))
	}
	if _, err = os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		err = os.Rename(draft, path)
	}
	return errors.Join(err, os.RemoveAll(draft), db.Close(), syncDir(filepath.Dir(path)))
}

// syncDir makes the name of a new file as durable as its content.
func syncDir(dir string) error {
	file, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

// open locks the file, checks all of it and loads it. It writes nothing.
func (d *disk) open(restored *tree.Tree, sessions map[int64]*clientSession) error {
	file, err := os.Open(d.path)
	if err != nil {
		return err
	}
	defer file.Close()
	// bbolt would take an empty file for a new one.
	if info, err := file.Stat(); err == nil && info.Size() == 0 {
		return damaged(": it is empty")
	}
	d.db, err = bbolt.Open(d.path, 0o600, &bbolt.Options{
		Timeout:         lockWait,
		FreelistType:    bbolt.FreelistMapType,
		ReadOnly:        d.readOnly,
		PreLoadFreelist: true, // the checks need it
	})
	if err != nil {
		return err
	}
	pageSize := d.db.Info().PageSize
	if err := checkMetaPages(file, pageSize); err != nil {
		return err
	}
	return d.db.View(func(tx *bbolt.Tx) error {
		if err := checkExtents(tx, file, pageSize); err != nil {
			return err
		}
		if err := d.load(tx, restored, sessions); err != nil {
			return err
		}
		// This runs on a goroutine of bbolt's, where a memory fault would end the process. So it comes last, when every
		// key has been read here.
		return checkStructure(tx)
	})
}

// load reads every value of the file.
func (d *disk) load(tx *bbolt.Tx, restored *tree.Tree, sessions map[int64]*clientSession) error {
	if name, _ := tx.Cursor().First(); name == nil && tx.ID() <= newFileTransaction {
		return nil
	}
	if tx.Bucket([]byte(metaBucket)) == nil {
		return errors.New("it is damaged, or is not Muster's")
	}
	var format int32
	var storedSum *uint64
	_, err := each(tx, metaBucket, func(d *decoder) {
		format = d.int32()
		restored.Zxid = d.int64()
		if len(d.rest) > 0 {
			sum := uint64(d.int64())
			storedSum = &sum
		}
	})
	if err != nil {
		return err
	}
	if format == 0 {
		return damaged(": it has no %s", stateKey)
	}
	if format > diskFormat {
		return fmt.Errorf("it is in format %d, and this Muster knows formats up to %d; upgrade Muster", format, diskFormat)
	}
	if err := checkBuckets(tx); err != nil {
		return err
	}
	nodesSum, nodesErr := each(tx, nodesBucket, func(d *decoder) {
		restored.Put(d.string(), tree.Node{Data: d.bytes(), ACL: d.acl(), Stat: d.stat()})
	})
	sessionsSum, sessionsErr := each(tx, sessionsBucket, func(d *decoder) {
		session := &clientSession{id: d.int64(), password: d.bytes(), timeout: time.Duration(d.int64()) * time.Millisecond}
		sessions[session.id] = session
	})
	if err := cmp.Or(nodesErr, sessionsErr); err != nil {
		return err
	}
	d.sum = nodesSum + sessionsSum
	if storedSum != nil && *storedSum != d.sum {
		return damaged(": it does not hold what was last written")
	}
	return nil
}

// each checks and decodes every value of a bucket, and returns the sum of their fingerprints.
func each(tx *bbolt.Tx, name string, decode func(*decoder)) (sum uint64, err error) {
	bucket := tx.Bucket([]byte(name))
	if bucket == nil {
		return 0, damaged(": it has no %s", name)
	}
	var previous []byte
	err = bucket.ForEach(func(key, value []byte) error {
		content, sound := checkValue(bucket, key, value)
		if !sound || bytes.Compare(previous, key) >= 0 {
			return damaged(" at %q in %s", key[:min(len(key), maxShownKeyBytes)], name)
		}
		previous = key
		sum += fingerprint(key, value)
		d := &decoder{rest: content}
		decode(d)
		return d.err
	})
	return sum, err
}

// gatherChanges encodes the present state of the znodes at paths, and of the sessions with the given IDs.
func gatherChanges(data *tree.Tree, paths map[string]struct{}, sessions map[int64]*clientSession, ids map[int64]struct{}) changes {
	nodes := map[string]encoder{}
	for path := range paths {
		key := path
		if len(path) > maxKeyBytes {
			key = fmt.Sprintf("%x", sha256.Sum256([]byte(path)))
		}
		nodes[key] = nil
		if node, exists := data.Node(path); exists {
			nodes[key] = encoder{}.string(path).bytes(node.Data).acl(node.ACL).stat(node.Stat)
		}
	}
	stored := map[string]encoder{}
	for id := range ids {
		key := string(encoder{}.int64(id))
		stored[key] = nil
		if session := sessions[id]; session != nil {
			stored[key] = encoder{}.int64(id).bytes(session.password).int64(session.timeout.Milliseconds())
		}
	}
	return changes{zxid: data.Zxid, buckets: map[string]map[string]encoder{nodesBucket: nodes, sessionsBucket: stored}}
}

// save writes changes in one transaction. After it has failed, the disk must not be written again.
func (d *disk) save(c changes) error {
	err := d.db.Update(func(tx *bbolt.Tx) error {
		for name, values := range c.buckets {
			added, err := saveBucket(tx, name, values)
			if err != nil {
				return err
			}
			d.sum += added
		}
		state := encoder{}.int32(diskFormat).int64(c.zxid).int64(int64(d.sum))
		_, err := saveBucket(tx, metaBucket, map[string]encoder{stateKey: state})
		return err
	})
	if err != nil {
		return fmt.Errorf("cannot write %s, so the store has stopped: %w", d.path, err)
	}
	return nil
}

// saveBucket stores and deletes values, and returns what that adds to the sum of fingerprints.
func saveBucket(tx *bbolt.Tx, name string, values map[string]encoder) (added uint64, err error) {
	bucket, err := tx.CreateBucketIfNotExists([]byte(name))
	if err != nil {
		return 0, err
	}
	// bbolt splits pages only at the commit, so keys out of order cost time quadratic in their number.
	for _, text := range slices.Sorted(maps.Keys(values)) {
		key := []byte(text)
		added -= fingerprint(key, bucket.Get(key))
		if content := values[text]; content == nil {
			err = bucket.Delete(key)
		} else {
			value := content.int32(int32(crc32.ChecksumIEEE(content)))
			added += fingerprint(key, value)
			err = bucket.Put(key, value)
		}
		if err != nil {
			return 0, err
		}
	}
	return added, nil
}

// close does nothing to a disk that is nil or was never opened.
func (d *disk) close() error {
	if d == nil || d.db == nil {
		return nil
	}
	return d.db.Close()
}
