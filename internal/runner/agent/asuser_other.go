//go:build !linux

package agent

import "errors"

// asUser does some work on files. Only Linux lets one thread take another user's rights.
func asUser(user *account, work func() error) error {
	if user != nil {
		return errors.New("an agent with --run-as can do that only on Linux")
	}
	return work()
}
