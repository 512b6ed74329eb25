package state

import (
	"fmt"
	"unicode/utf8"

	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/job"
)

const (
	// metadataEntryBytes is what each entry costs beyond its text, so that many tiny ones count too.
	metadataEntryBytes = 8
	// maxClaimBytes keeps a page of workers well within one transaction.
	maxClaimBytes = job.MaxMetadataBytes + 2<<10
)

// ClaimProblem says why a claim can never be granted, or returns "".
func ClaimProblem(def *pb.Job, claim *pb.Claim) string {
	metadata := 0
	for key, value := range claim.GetMetadata() {
		if !utf8.ValidString(key) || !utf8.ValidString(value) {
			return fmt.Sprintf("metadata %q is not valid UTF-8; encode binary values, for example as base64", key)
		}
		metadata += len(key) + len(value) + metadataEntryBytes
	}
	size := def.GetSpec().GetWorkers()
	switch {
	case metadata > job.MaxMetadataBytes:
		return fmt.Sprintf("the metadata takes %d bytes; the limit is %d", metadata, job.MaxMetadataBytes)
	case proto.Size(claim) > maxClaimBytes:
		return fmt.Sprintf("the registration takes %d bytes; the limit is %d", proto.Size(claim), maxClaimBytes)
	case claim.GetNumber() < 0 || claim.GetNumber() >= size:
		return fmt.Sprintf("worker %d is beyond the size of job %s, which has %d: its numbers go from 0 to %d", claim.GetNumber(), def.GetId(), size, size-1)
	}
	return ""
}
