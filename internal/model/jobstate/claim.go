package jobstate

import (
	"fmt"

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
	if err := CheckMetadata(claim.GetMetadata()); err != nil {
		return err.Error()
	}
	role, err := RoleNamed(def.GetSpec(), claim.GetRole())
	if err != nil {
		return err.Error()
	}
	number := int(claim.GetNumber())
	// In a group, every wrapper that knows units and silence timeouts gives samples too.
	isOldWrapper := claim.GetWrapped() && !claim.GetGivesSamples()
	switch {
	case def.GetSubmission() != nil && claim.GetAdmission() == 0:
		return fmt.Sprintf("job %s was submitted to the cluster, so only agents start its workers", def.GetId())
	case IsTaskJob(def.GetSpec()) && claim.GetSlots() == 0:
		return fmt.Sprintf("job %s is a task job; join it with muster worker, or with the library's Serve", def.GetId())
	case !IsTaskJob(def.GetSpec()) && claim.GetSlots() != 0:
		return fmt.Sprintf("job %s has no tasks to fill slots with; a task job is made with muster master --tasks FILE", def.GetId())
	case len(def.GetColumns()) > 0 && !claim.GetReadsColumns():
		return fmt.Sprintf("the tasks of job %s are rows with columns, which this worker's Muster is too old for; upgrade it", def.GetId())
	case def.GetSubmission().GetVisibleDevices() == string(job.DevicesOfJob) && claim.SharedDevices == nil:
		return fmt.Sprintf("job %s has --visible-devices job, which the agent on %s is too old for; upgrade it",
			def.GetId(), claim.GetProcess().GetHost())
	case isOldWrapper && (job.Unit(def.GetSpec().GetUnit()) == job.UnitNode || def.GetSpec().GetSilenceTimeoutNanos() > 0):
		return fmt.Sprintf("job %s has --unit node or --silence-timeout, which the Muster on %s is too old for; upgrade it",
			def.GetId(), claim.GetProcess().GetHost())
	case claim.GetSlots() < 0 || claim.GetSlots() > job.MaxSlots:
		return fmt.Sprintf("the worker has %d slots; the limit is %d", claim.GetSlots(), job.MaxSlots)
	case proto.Size(claim) > maxClaimBytes:
		return fmt.Sprintf("the registration takes %d bytes; the limit is %d", proto.Size(claim), maxClaimBytes)
	case number < 0 || number >= MaxNumbers(def):
		return fmt.Sprintf("worker %d is beyond the size of job %s, and any that it can be scaled to", number, def.GetId())
	case claim.Number != nil && !role.Has(number):
		return fmt.Sprintf("worker %d has the role %s, not %s; leave --id or --role out",
			number, RoleOf(def.GetSpec(), number).Name, role.Name)
	}
	return ""
}
