package zkstate

import (
	"context"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/model/queue"
	"github.com/muster/muster/internal/pb"
)

const (
	// longLine is from how many jobs on a reading of the queue serves several calls. A shorter line is read anew for each.
	longLine = 100
	// A reading serves for reuseFactor times as long as it took, and at most for maxReuse. So however many jobs are
	// asked about one by one, reading the queue takes a fixed share of the time.
	reuseFactor = 20
	maxReuse    = 10 * time.Second
)

// queueReading is why jobs waited at one moment, and their tickets then. Both are keyed by UID.
type queueReading struct {
	waits   map[string]queue.Wait
	tickets map[string]*pb.Ticket
	expires time.Time
}

// queueCache keeps a client's latest reading of a long queue.
type queueCache struct {
	mu     sync.Mutex
	latest *queueReading
}

// reusable returns the latest reading if it is recent, and has the job as it is now. Otherwise it returns nil.
func (c *queueCache) reusable(uid string, ticket *pb.Ticket) *queueReading {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.latest != nil && time.Now().After(c.latest.expires) {
		c.latest = nil
	}
	if c.latest == nil {
		return nil
	}
	if then, known := c.latest.tickets[uid]; !known || !proto.Equal(then, ticket) {
		return nil
	}
	return c.latest
}

// queueReader tells why a job waits, given its UID and its ticket. It reads the whole queue at most once.
type queueReader func(uid string, ticket *pb.Ticket) (queue.Wait, error)

func (c *Client) newQueueReader(ctx context.Context) queueReader {
	read := sync.OnceValues(func() (*queueReading, error) { return c.readQueue(ctx) })
	return func(uid string, ticket *pb.Ticket) (queue.Wait, error) {
		if reading := c.queue.reusable(uid, ticket); reading != nil {
			return reading.waits[uid], nil
		}
		reading, err := read()
		if err != nil {
			return queue.Wait{}, err
		}
		return reading.waits[uid], nil
	}
}

func (c *Client) readQueue(ctx context.Context) (*queueReading, error) {
	began := time.Now()
	cluster, err := c.store.OpenCluster(ctx)
	if err != nil {
		return nil, err
	}
	view, scheduler, err := readCluster(ctx, cluster)
	if err != nil {
		return nil, err
	}
	reading := &queueReading{waits: waitsOf(view, scheduler), tickets: map[string]*pb.Ticket{}}
	if len(reading.waits) < longLine {
		return reading, nil
	}
	for uid, j := range view.Jobs {
		reading.tickets[uid] = j.Ticket
		if j.Fresh { // a job has no ticket of its own until a scheduler takes it in
			reading.tickets[uid] = nil
		}
	}
	reading.expires = time.Now().Add(min(reuseFactor*time.Since(began), maxReuse))
	c.queue.mu.Lock()
	defer c.queue.mu.Unlock()
	c.queue.latest = reading
	return reading, nil
}
