package stack

import (
	"regexp"
	"slices"
	"strings"

	"github.com/muster/muster/internal/pb"
)

// Backward is what WaitsIn calls PyTorch's backward pass. Under DDP that waits for the gradients of all ranks, but a program
// without peers has one too.
const Backward = "backward"

var (
	// compiledWait matches the functions in which PyTorch, gloo, NCCL and MPI wait for peers. With NCCL a collective returns
	// at once, and the wait comes when the program next needs a result from the GPU.
	compiledWait = regexp.MustCompile(`^(c10d::.*(wait|Wait|finalize_backward)|gloo::|nccl[A-Z]|` +
		`cu(da)?(Stream|Device|Event|Ctx)Synchronize)`)
	mpiWait = regexp.MustCompile(`^P?(MPI_(All|Barrier|Bcast|Gather|Scatter|Reduce|Recv|Send|Ssend|Wait|Probe|Finalize)\w*)`)
	// distributedFile matches the files of PyTorch and Horovod in which a thread stands still only to wait for its peers.
	distributedFile = regexp.MustCompile(`^torch/(distributed/(distributed_c10d|c10d_logger|rendezvous|utils|` +
		`_functional_collectives)\.py|` +
		`distributed/(fsdp|algorithms|pipelining|rpc)/|nn/parallel/distributed\.py)|mpi_ops\.py$`)
)

// WaitsIn names the collective in which a stack waits for its peers, such as "all_reduce". It returns "" if it knows of none.
func WaitsIn(s *pb.Stack) string {
	_, own := split(s)
	own = slices.DeleteFunc(own, func(f *pb.Frame) bool { return f.GetFile() == "torch/_ops.py" })
	switch {
	case len(own) == 0:
	case isBackward(own[0]):
		return Backward
	case strings.HasPrefix(own[0].GetFile(), "torch/cuda/") && own[0].GetFunction() == "synchronize":
		return "synchronize"
	case distributedFile.MatchString(own[0].GetFile()):
		return calledCollective(own)
	}
	return compiledCollective(s)
}

// SurelyWaits is false for a stack that is only known to be in backward, which may have no peers to wait for.
func SurelyWaits(s *pb.Stack) bool {
	name := WaitsIn(s)
	return name != "" && (name != Backward || compiledCollective(s) != "")
}

func isBackward(frame *pb.Frame) bool {
	return strings.HasPrefix(frame.GetFile(), "torch/autograd/") && strings.HasSuffix(frame.GetFunction(), "backward")
}

// calledCollective returns the name by which the program has called the collective at the top of a stack.
func calledCollective(own []*pb.Frame) string {
	name := own[0].GetFunction()
	for _, frame := range own {
		if !distributedFile.MatchString(frame.GetFile()) {
			break
		}
		if strings.HasSuffix(frame.GetFile(), "/distributed_c10d.py") {
			name = frame.GetFunction()
		}
	}
	// A rank that is tearing its group down has left the others, and waits for nobody.
	if name == "destroy_process_group" {
		return ""
	}
	return name
}

func compiledCollective(s *pb.Stack) (name string) {
	for _, frame := range s.GetFrames() {
		if parts := mpiWait.FindStringSubmatch(frame.GetFunction()); parts != nil {
			return parts[1]
		}
		if compiledWait.MatchString(frame.GetFunction()) {
			name = "a collective"
		}
	}
	return name
}
