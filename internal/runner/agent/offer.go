package agent

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strconv"

	"github.com/shirou/gopsutil/v4/mem"

	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/internal/base/text"
	"github.com/muster/muster/internal/pb"
	"github.com/muster/muster/internal/runner/memlimit"
	"github.com/muster/muster/job"
)

// offer is what a node has for the jobs that ask for more than slots.
type offer struct {
	cpus, memory int64
	// gpus are named as in devicesVariable.
	gpus []string
}

// findOffer detects what the configuration leaves open, within the agent's own affinity and cgroups.
func findOffer(cfg Config) (o offer, err error) {
	mostCPUs, mostMemory := memlimit.Ceiling()
	o.cpus = cmp.Or(int64(cfg.Resources.CPUs), min(int64(runtime.NumCPU()), mostCPUs))
	if o.memory = cfg.Resources.MemoryBytes; o.memory == 0 {
		host, err := mem.VirtualMemory()
		if err != nil {
			return o, fmt.Errorf("cannot tell how much memory this host has (%w); give it with --memory", err)
		}
		o.memory = min(int64(host.Total), mostMemory)
	}
	given, limited := os.LookupEnv(devicesVariable)
	files, _ := filepath.Glob("/dev/nvidia[0-9]*") // the pattern is valid
	o.gpus, err = chooseGPUs(cfg.Resources.GPUs, cfg.Devices, given, limited, len(files))
	return o, err
}

// chooseGPUs names the wanted number of GPUs, or with 0 all that there are. Given is the agent's own devicesVariable, if
// limited is true, and found is how many the driver shows.
func chooseGPUs(wanted int, devices []string, given string, limited bool, found int) (names []string, err error) {
	switch {
	case len(devices) > 0 && wanted != 0 && wanted != len(devices):
		return nil, fault.New(job.ErrInvalid, "--gpus is %d, and --devices names %d; leave --gpus out", wanted, len(devices))
	case len(devices) > 0:
		return devices, nil
	case limited:
		if names = parseDevices(given); wanted > len(names) {
			return nil, fault.New(job.ErrInvalid, "--gpus is %d, and the agent was given only %s=%s", wanted, devicesVariable, given)
		}
		return names[:cmp.Or(wanted, len(names))], nil
	}
	for number := range cmp.Or(wanted, found) {
		names = append(names, strconv.Itoa(number))
	}
	return names, nil
}

func (o offer) stored() *pb.Resources {
	return &pb.Resources{Cpus: o.cpus, MemoryBytes: o.memory, Gpus: int64(len(o.gpus))}
}

func (o offer) String() string {
	return fmt.Sprintf("%s, %s of memory and %s", text.Count(o.cpus, "CPU"), text.Size(o.memory), text.Count(len(o.gpus), "GPU"))
}
