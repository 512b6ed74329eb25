package job

// TotalUsage is what the workers of a job, or of several, have used.
type TotalUsage struct {
	// CPUSeconds is what the commands of attempts that have ended have used, with the children that they waited for.
	CPUSeconds float64 `json:"cpu_seconds"`
	// PeakMemoryBytes is the most resident memory that any one of those processes had.
	PeakMemoryBytes int64 `json:"peak_memory_bytes"`
	// WorkerHours and GPUHours count the time for which workers have been there and have held GPUs, busy or not.
	WorkerHours float64 `json:"worker_hours"`
	GPUHours    float64 `json:"gpu_hours"`
}
