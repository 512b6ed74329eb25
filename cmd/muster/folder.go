package main

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/muster/muster/cmd/muster/internal/runs"
	"github.com/muster/muster/internal/base/fault"
	"github.com/muster/muster/internal/zk/session"
	"github.com/muster/muster/job"
	"github.com/muster/muster/zkstate/embedded"
)

// folderAccess is what a verb does to a data folder that no server has open.
type folderAccess int

const (
	readFolder folderAccess = iota
	changeFolder
)

// dataFolder is a --data-dir that a verb has opened.
type dataFolder struct {
	dir string
	// holder is the process that serves it. It is nil if there is none, and this process serves it for as long as the verb takes.
	holder *runs.Run
	// unfinished is set if the folder is idle and the verb's job has not ended.
	unfinished error
}

// idle reports whether the verb works on a data folder whose processes have all gone.
func (f *dataFolder) idle() bool { return f != nil && f.holder == nil }

// lostHolder reports whether a verb has got no session because the holder ended just then, as a run does a moment after its job.
func (f *dataFolder) lostHolder(err error) bool {
	if _, noSession := errors.AsType[*session.UnreachableError](err); !noSession || f.holder == nil {
		return false
	}
	holder, held := runs.HolderOf(f.dir)
	return !held || holder != *f.holder
}

// onFolder gives a verb the flag --data-dir, with which it works on that folder and not on a ZooKeeper.
func (a *app) onFolder(access folderAccess, command *cobra.Command, flags string, run func(args []string) error) *cobra.Command {
	inFolder := func(args []string) error {
		closeFolder, err := a.openFolder(access)
		if err != nil {
			return err
		}
		defer closeFolder()
		needsOneJob := command.Flags().Lookup("job") != nil && command.Annotations[selectsAnnotation] == "" && !a.wantsAllJobs()
		if needsOneJob && access == readFolder {
			if err := a.chooseStoredJob(); err != nil {
				return err
			}
		}
		return run(args)
	}
	a.verb(command, flags+" data-dir", func(args []string) error {
		if !a.namesFolder() {
			return run(args)
		}
		err := inFolder(args)
		if a.folder.lostHolder(err) {
			return inFolder(args)
		}
		return err
	})
	setFlagHelp(command, "data-dir", "the data folder of a muster run or map, instead of a ZooKeeper")
	return command
}

// reader is verb for one that only reads, and can do so from a data folder.
func (a *app) reader(command *cobra.Command, flags string, run func(args []string) error) *cobra.Command {
	return a.onFolder(readFolder, command, flags, run)
}

// namesFolder reports whether --data-dir is meant for this verb. One from the environment or a settings file may be that of an
// agent or of other runs, so it yields to the flag --zk and to a run of the job, and counts only if it holds a store.
func (a *app) namesFolder() bool {
	s := a.settings
	if s.DataDir == "" || a.sourceOf("data-dir") == fromFlag {
		return s.DataDir != ""
	}
	_, running := runs.Find(s.Job)
	return a.sourceOf("zk") != fromFlag && !running && holdsStore(s.DataDir)
}

func holdsStore(dir string) bool {
	entries, _ := os.ReadDir(dir) // no folder, no store
	return slices.ContainsFunc(entries, func(entry os.DirEntry) bool { return filepath.Ext(entry.Name()) == ".db" })
}

// openFolder points the settings at the server that has the data folder open, or else at one of its own.
func (a *app) openFolder(access folderAccess) (closeFolder func(), err error) {
	s := a.settings
	a.folder = &dataFolder{dir: s.DataDir}
	// These are for the ZooKeeper that the folder replaces.
	s.ZooKeeper.TLS = nil
	if a.namesOuterJob("job") && a.sourceOf("data-dir") == fromFlag {
		s.Job = ""
	}
	if a.joinHolder() {
		return func() {}, nil
	}
	socket, err := runs.NewSocket()
	if err != nil {
		return nil, err
	}
	// A server that may write would make a store where there is none.
	readOnly := access == readFolder || !holdsStore(s.DataDir)
	server, err := embedded.Start(embedded.Config{Listen: socket, DataDir: s.DataDir, ReadOnly: readOnly})
	if err != nil && a.joinHolder() { // it has started just now
		return func() {}, nil
	}
	if err != nil {
		return nil, err
	}
	s.ZooKeeper.Servers = server.Addr()
	return func() { _ = server.Close() }, nil // a write is on disk before its reply
}

func (a *app) joinHolder() bool {
	holder, held := runs.HolderOf(a.folder.dir)
	if held {
		a.folder.holder = &holder
		a.settings.ZooKeeper.Servers = holder.Servers
		a.settings.ZooKeeper.Root = cmp.Or(holder.Root, a.settings.ZooKeeper.Root)
	}
	return held
}

// chooseStoredJob checks that the folder holds the job that is named. If none is named, it takes the only one.
func (a *app) chooseStoredJob() error {
	s := a.settings
	// The holder may be about to create it, and some verbs wait for that.
	if s.Job != "" && !a.folder.idle() {
		return nil
	}
	ctx, cancel := a.withAnswerTimeout(context.Background())
	defer cancel()
	jobs, err := jobsAt(ctx, s.ZooKeeper)
	if err != nil {
		return err
	}
	if len(jobs) == 0 {
		return fault.New(job.ErrNotFound, "%s holds no job under the --zk-root %s", s.DataDir, s.ZooKeeper.Root)
	}
	if s.Job == "" && len(jobs) == 1 {
		s.Job = jobs[0].Job
	}
	var ids []string
	for _, stored := range jobs {
		if stored.Job == s.Job {
			a.warnIfUnfinished(stored)
			return nil
		}
		ids = append(ids, stored.Job)
	}
	return fault.New(job.ErrNotFound, "choose one of the jobs in %s with --job: %s", s.DataDir, strings.Join(ids, ", "))
}

// warnIfUnfinished keeps a verb from following a job that cannot change.
func (a *app) warnIfUnfinished(stored job.Summary) {
	if !a.folder.idle() || stored.State.Final() {
		return
	}
	a.folder.unfinished = fault.New(job.ErrNotRunning,
		"job %s has not ended, and nothing runs it; to resume it, repeat its command with --data-dir %s", stored.Job, a.folder.dir)
	if a.settings.Follow || a.settings.Watch {
		a.log.Warn(a.folder.unfinished)
	}
	a.settings.Follow = false
	a.settings.Watch = false
}
