package job

// Goodput says how a group job's wall time was spent. The five parts from KeptSeconds on add up to WallSeconds. Time in which
// only some workers work, or whose work only some lose, is divided in that proportion.
type Goodput struct {
	// Share is KeptSeconds over WallSeconds, from 0 to 1.
	Share float64 `json:"share"`
	// WallSeconds runs from the job's creation to its end, or to now. While no master leads a job that has workers, it stops at
	// the last thing that one has stored.
	WallSeconds float64 `json:"wall_seconds"`
	// KeptSeconds is work that has not been lost.
	KeptSeconds float64 `json:"kept_seconds"`
	// LostSeconds is work since the last checkpoint that went with a command that failed or was stopped.
	LostSeconds float64 `json:"lost_seconds"`
	// NoticingSeconds is the time from a hang or a silent death until Muster knew of it.
	NoticingSeconds float64 `json:"noticing_seconds"`
	// RestartingSeconds is the time from then until the work went on.
	RestartingSeconds float64 `json:"restarting_seconds"`
	// WaitingSeconds is the rest: the wait for slots and for workers, the first start, pauses, and the last stop.
	WaitingSeconds float64 `json:"waiting_seconds"`
	// UnsavedSeconds is the part of KeptSeconds that no checkpoint holds yet.
	UnsavedSeconds float64 `json:"unsaved_seconds"`
}

// SlowWorker is a worker whose progress reports show it to be steadily slower than the others of its role.
type SlowWorker struct {
	Worker int `json:"worker"`
	// StepSeconds is how long its latest steps have taken each, and PeerStepSeconds how long the same steps took a typical peer.
	StepSeconds     float64 `json:"step_seconds"`
	PeerStepSeconds float64 `json:"peer_step_seconds"`
}
