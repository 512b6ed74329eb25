package journal

import (
	"cmp"
	"slices"

	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/job"
)

const (
	// bundleBytes is where a bundle is full. It then still fits a link's frame and a commit.
	bundleBytes = 128 << 10
	// inputOverhead and batchOverhead allow for their encodings.
	inputOverhead = 4
	batchOverhead = 32
	// blockBytes is the size that the blocks of a bundle grow to.
	blockBytes = 16 << 10
)

// Bundle gathers tasks into batches, each of one name, until they are as many as one message should hold.
type Bundle struct {
	batches []*pb.Batch
	bytes   int
	// block holds the latest inputs end to end. A million inputs that were each allocated alone would keep the garbage
	// collector busy.
	block []byte
}

// Add takes a valid task, and reports whether the bundle is full.
func (b *Bundle) Add(task job.Task) (full bool) {
	name := cmp.Or(task.Name, job.DefaultTask)
	if len(b.batches) == 0 || b.batches[len(b.batches)-1].GetName() != name {
		b.batches = append(b.batches, &pb.Batch{Name: name})
		b.bytes += batchOverhead + len(name)
	}
	last := b.batches[len(b.batches)-1]
	last.Inputs = append(last.Inputs, b.store(task.Input))
	b.bytes += inputOverhead + len(task.Input)
	return b.bytes >= bundleBytes
}

// store copies an input into the block, or into a new one if that has no room.
func (b *Bundle) store(input string) []byte {
	if len(input) > cap(b.block)-len(b.block) {
		b.block = make([]byte, 0, max(len(input), min(b.bytes, blockBytes)))
	}
	start := len(b.block)
	b.block = append(b.block, input...)
	return slices.Clip(b.block[start:])
}

// Take returns the batches, and empties the bundle.
func (b *Bundle) Take() []*pb.Batch {
	batches := b.batches
	*b = Bundle{}
	return batches
}
