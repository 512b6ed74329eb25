package wrapper

import (
	"encoding/json"
	"io"
	"os"
	"strings"

	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/text"
)

const (
	maxErrorFileBytes = 1 << 20
	maxExceptionBytes = 300
)

// addTraceback adds what PyTorch's @record has written of an uncaught exception. Most commands write
// nothing, and a file that is something else is passed over.
func addTraceback(failure *pb.Result, errorFile string) {
	if info, err := os.Lstat(errorFile); err != nil || !info.Mode().IsRegular() {
		return
	}
	file, err := os.Open(errorFile)
	if err != nil {
		return
	}
	defer file.Close()
	var recorded struct {
		Message struct {
			Message   string
			ExtraInfo struct {
				Callstack string `json:"py_callstack"`
			}
		}
	}
	if json.NewDecoder(io.LimitReader(file, maxErrorFileBytes)).Decode(&recorded) != nil || recorded.Message.Message == "" {
		return
	}
	exception, _, _ := strings.Cut(recorded.Message.Message, "\n")
	failure.Message += ": " + text.Head(exception, maxExceptionBytes)
	failure.Traceback = recorded.Message.ExtraInfo.Callstack
}
