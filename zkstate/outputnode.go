package zkstate

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/muster/muster/internal/base/notify"
	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/internal/net/inspect"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/job"
)

const (
	// unknownSize stands for a count of missing bytes that is not known.
	unknownSize = -1
	// dropReportInterval is how often a follower is told that a node is still dropping output.
	dropReportInterval = time.Minute
)

// nodeReader reads the log that one node has of one run of a job. It is for one goroutine.
type nodeReader struct {
	*outputReader
	uid, node string
	// offset is where the next request starts.
	offset int64
	// stdout and stderr count the bytes that have been sent on, or reported as missing.
	stdout, stderr int64
	// written is the node's latest count of all bytes. It is nil if the agent is too old to count.
	written *pb.Written
	// trimmed is how much of the log was skipped since the last record. expired says that it was gone at the first reply.
	trimmed           int64
	answered, expired bool
	// marksEnds means that the agent is new enough to record where the stdout of each attempt ends.
	marksEnds bool
	// reported is when missing output was last reported.
	reported time.Time
}

func (r *outputReader) newNodeReader(uid, node string) *nodeReader {
	return &nodeReader{outputReader: r, uid: uid, node: node}
}

// follow reads through restarts of the agent, until following ends.
func (n *nodeReader) follow(ctx, following context.Context) {
	delays := notify.Backoff(50*time.Millisecond, 2*time.Second)
	for following.Err() == nil {
		_ = n.fetch(ctx, following, true) // only the last try counts
		_ = notify.Pause(following, delays.NextBackOff())
	}
}

// finish reads the rest of the log. It tries again for as long as that gets it further.
func (n *nodeReader) finish(ctx context.Context) {
	for {
		before := n.offset
		err := n.fetch(ctx, ctx, false)
		if err != nil && n.offset != before {
			continue
		}
		n.reportMissing(ctx, n.written)
		if !n.marksEnds {
			n.receipts.exempt(n.node)
		}
		if err != nil {
			n.receipts.lose(n.node, false)
			trouble := fmt.Sprintf("output on node %s may be missing, as it cannot be read: %v", n.node, err)
			n.send(ctx, job.Output{Node: n.node, Trouble: trouble})
		}
		return
	}
}

// fetch asks the node's agent for the output from offset on. Asking bounds the request, and ctx the handing on, so that
// nothing which has arrived is lost when asking ends.
func (n *nodeReader) fetch(ctx, asking context.Context, follow bool) error {
	agent, err := n.cluster.Node(n.node).Holder(asking)
	if err != nil {
		return err
	}
	if agent == nil {
		return errors.New("its agent is down")
	}
	request := &pb.ActivityRequest{JobUid: n.uid, Offset: n.offset, Follow: follow, AttemptEnds: true}
	return inspect.Fetch(asking, n.cluster.Def.GetSecret(), agent.GetProcess(), request, func(reply *pb.Activity) bool {
		if !reply.GetDone() {
			n.take(ctx, reply)
		}
		return true
	})
}

// take sends on the records of one reply, and what is missing among them.
func (n *nodeReader) take(ctx context.Context, reply *pb.Activity) {
	// The log has been purged, or the agent has come back with another folder.
	if reply.GetNoLog() || reply.GetOffset() < n.offset {
		n.reportMissing(ctx, n.written)
		n.receipts.lose(n.node, !n.answered)
		*n = nodeReader{outputReader: n.outputReader, uid: n.uid, node: n.node, answered: true}
	}
	if skipped := reply.GetOffset() - n.offset; skipped > 0 {
		n.trimmed += skipped
		n.expired = !n.answered
	}
	n.answered = true
	n.marksEnds = n.marksEnds || reply.GetNoLog() || reply.GetWritten() != nil
	n.offset = reply.GetEnd()
	for _, record := range reply.GetOutputs() {
		if record.GetBefore() != nil {
			n.marksEnds = true
		} else {
			n.receipts.exempt(n.node) // an older agent has written this record
		}
		n.reportMissing(ctx, record.GetBefore())
		n.takeRecord(ctx, record)
	}
	if reply.GetWritten() != nil {
		n.written = reply.GetWritten()
		if time.Since(n.reported) >= dropReportInterval {
			n.reportMissing(ctx, n.written)
		}
	}
}

func (n *nodeReader) takeRecord(ctx context.Context, record *pb.Output) {
	if record.GetEnd() != nil {
		n.receipts.add(n.node, record)
		return
	}
	if record.GetStderr() {
		n.stderr += int64(len(record.GetData()))
	} else {
		n.stdout += int64(len(record.GetData()))
	}
	output := job.Output{Node: n.node, Worker: int(record.GetWorker()), Stderr: record.GetStderr(), Data: record.GetData()}
	output.Attempt = int(record.GetAttempt())
	output.AddedNewline = record.GetAddedNewline()
	if of := record.GetOf(); of != nil {
		output.Task = new(int(of.GetTask()))
		output.TaskAttempt = int(of.GetAttempt())
	}
	n.send(ctx, output)
}

// reportMissing reports the bytes that the node had counted at this place of its log, and that have not arrived.
func (n *nodeReader) reportMissing(ctx context.Context, counted *pb.Written) {
	gap := job.Output{Node: n.node, Expired: n.expired}
	gap.MissingStdout = max(counted.GetStdout()-n.stdout, 0)
	gap.MissingStderr = max(counted.GetStderr()-n.stderr, 0)
	n.stdout += gap.MissingStdout
	n.stderr += gap.MissingStderr
	switch {
	case counted == nil && n.trimmed > 0:
		gap.MissingStdout = unknownSize
		gap.MissingStderr = unknownSize
		gap.Trouble = fmt.Sprintf("%s of the output on node %s are no longer kept", text.Size(n.trimmed), n.node)
	case gap.MissingStdout == 0 && gap.MissingStderr == 0:
	case n.trimmed > 0:
		gap.Trouble = fmt.Sprintf("missing here: %s, no longer kept on node %s, which keeps the last %s of a job",
			missingBytes(gap), n.node, text.Size(job.MaxNodeLogBytes))
	default:
		gap.Trouble = fmt.Sprintf("missing here: %s, dropped on node %s, whose disk was full or failing", missingBytes(gap), n.node)
	}
	n.trimmed = 0
	n.expired = false
	if gap.Trouble != "" {
		n.reported = time.Now()
		n.send(ctx, gap)
	}
}

// missingBytes phrases the counts of a gap.
func missingBytes(gap job.Output) string {
	var parts []string
	if gap.MissingStdout > 0 {
		parts = append(parts, text.Count(gap.MissingStdout, "byte")+" of stdout")
	}
	if gap.MissingStderr > 0 {
		parts = append(parts, text.Count(gap.MissingStderr, "byte")+" of stderr")
	}
	return strings.Join(parts, " and ")
}
