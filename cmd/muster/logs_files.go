package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"path/filepath"

	"github.com/muster/muster/internal/runner/logdir"
	"github.com/muster/muster/job"
)

const readLogDirHelp = "where the workers' --log-dir is on this host, if it is not where they had it"

// findFiles returns the job's folder that has files of a worker, or "" if this host sees none. A data folder may have been
// moved since the worker named its --log-dir.
func (a *app) findFiles(summary job.Summary, w job.Worker) logdir.Job {
	dirs := []string{a.settings.Logs.Dir}
	if a.folder != nil {
		dirs = append(dirs, logdir.InDataDir(a.folder.dir))
	}
	for _, dir := range append(dirs, w.LogDir) {
		if files := logdir.JobIn(dir, summary.Job, summary.UID); dir != "" && len(files.Attempts(w.Worker)) > 0 {
			return files
		}
	}
	return ""
}

// whyNoFiles says why an attempt, or with 0 any attempt, has no files where findFiles has looked.
func whyNoFiles(files logdir.Job, w job.Worker, attempt int) string {
	switch {
	case w.Attempt == 0:
		return fmt.Sprintf("worker %d has not joined", w.Worker)
	case files != "":
		return fmt.Sprintf("%s has no attempt %d: it never started its command, ran on another host, or is neither the first nor "+
			"among the latest %d", filepath.Dir(files.Folder(w.Worker, attempt)), attempt, logdir.KeptAttempts)
	case w.LogDir != "":
		return fmt.Sprintf("the files of worker %d were kept in %s on %s, and cannot be read here; run this there, or name a copy with "+
			"--log-dir", w.Worker, w.LogDir, cmp.Or(w.Host, "its host"))
	}
	return fmt.Sprintf("worker %d had no --log-dir, which keeps logs in files", w.Worker)
}

// printFiles prints attempts as a wrapper's memory has them, except that the two streams follow one another.
func (p *logPrinter) printFiles(files logdir.Job, attempts []int) error {
	midLine := false
	for i, attempt := range attempts {
		if p.attempt == 0 && attempt > 1 {
			heading := attemptHeading(attempt)
			if midLine {
				heading = "\n" + heading
			}
			midLine = false
			if i > 0 && attempts[i-1] != attempt-1 {
				p.log.Warnf("the attempts between %d and %d have no files here", attempts[i-1], attempt)
			}
			if err := p.print(job.Activity{Log: []byte(heading)}); err != nil {
				return err
			}
		}
		for _, name := range []string{logdir.Stdout, logdir.Stderr} {
			if err := p.printFile(files.Folder(p.worker, attempt), name, attempt, &midLine); err != nil {
				return err
			}
		}
	}
	return nil
}

// printFile starts a new line if the file has any text. MidLine says whether the last that was printed has ended one.
func (p *logPrinter) printFile(folder, name string, attempt int, midLine *bool) error {
	kept, err := logdir.Open(folder, name)
	if err != nil {
		return err
	}
	defer kept.Close()
	reader := kept.Reader()
	buffer := make([]byte, 64<<10)
	for first := true; ; first = false {
		n, err := reader.Read(buffer)
		if n > 0 {
			chunk := buffer[:n]
			if first && *midLine {
				chunk = append([]byte("\n"), chunk...)
			}
			*midLine = chunk[len(chunk)-1] != '\n'
			err = p.print(job.Activity{Log: chunk, Attempt: attempt})
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
	}
}

// attemptHeading is the line before each attempt but the first, as in a wrapper's memory.
func attemptHeading(attempt int) string { return fmt.Sprintf("--- attempt %d ---\n", attempt) }
