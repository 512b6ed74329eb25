package agent

import (
	"errors"
	"runtime"

	"golang.org/x/sys/unix"
)

// asUser does some work on files with a user's rights, or with the agent's own if user is nil. The calls that it uses change
// only the present thread.
func asUser(user *account, work func() error) error {
	if user == nil {
		return work()
	}
	ownGroups, err := unix.Getgroups()
	if err != nil {
		return err
	}
	var groups []int
	for _, group := range user.ids.Groups {
		groups = append(groups, int(group))
	}
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		err := setFileRights(int(user.ids.Uid), int(user.ids.Gid), groups)
		if err == nil {
			err = work()
		}
		// A thread that cannot be changed back stays locked, and so ends with this goroutine.
		if setFileRights(unix.Geteuid(), unix.Getegid(), ownGroups) == nil {
			runtime.UnlockOSThread()
		}
		done <- err
	}()
	return <-done
}

func setFileRights(uid, gid int, groups []int) error {
	if err := errors.Join(unix.Setgroups(groups), unix.Setfsgid(gid), unix.Setfsuid(uid)); err != nil {
		return err
	}
	// These calls report no failure, but each returns the ID that held before it.
	presentGID, _ := unix.SetfsgidRetGid(gid)
	presentUID, _ := unix.SetfsuidRetUid(uid)
	if presentUID != uid || presentGID != gid {
		return errors.New("the agent cannot take the rights of its --run-as user")
	}
	return nil
}
