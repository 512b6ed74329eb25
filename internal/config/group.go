package config

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"syscall"

	"github.com/muster/muster/job"
)

// size parses N or MIN:MAX. For N, least is 0.
func size(value string) (least, most int, err error) {
	count := between(1, job.MaxWorkers)
	first, last, isRange := strings.Cut(value, ":")
	if !isRange {
		most, err = count(value)
		return 0, most, err
	}
	if least, err = count(strings.TrimSpace(first)); err == nil {
		most, err = count(strings.TrimSpace(last))
	}
	if err == nil && least > most {
		err = fmt.Errorf("the minimum of %d is above the maximum of %d; write MIN:MAX, as in %[2]d:%[1]d", least, most)
	}
	return least, most, err
}

func (s *Settings) setWorkers(value string) error {
	least, most, err := size(value)
	s.Spec.MinWorkers = least
	s.Spec.Workers = most
	return err
}

// setRoles parses a list such as ps=2,trainer=4:8. It must come after setWorkers, with which a range would conflict.
func (s *Settings) setRoles(value string) error {
	list, err := nonEmptyList(value)
	if err != nil {
		return err
	}
	workersBefore := 0
	items := strings.Split(list, ",")
	for i, item := range items {
		name, count, found := strings.Cut(item, "=")
		if !found {
			return fmt.Errorf("%q is not of the form name=count, as in ps=2,trainer=8", strings.TrimSpace(item))
		}
		least, most, err := size(strings.TrimSpace(count))
		name = strings.TrimSpace(name)
		switch {
		case err != nil:
			return fmt.Errorf("role %s: %w", name, err)
		case least > 0 && i < len(items)-1:
			return fmt.Errorf("role %s has a range, which only the last role may; put it last", name)
		case least > 0 && s.Spec.Workers > 0:
			return fmt.Errorf("role %s has a range, which sets the job's size; leave workers out", name)
		case least > 0:
			s.Spec.MinWorkers = workersBefore + least
		}
		workersBefore += most
		s.Spec.Roles = append(s.Spec.Roles, job.Role{Name: name, Workers: most})
	}
	return nil
}

// setRolePolicies parses pairs such as ps=fail. It must come after setRoles.
func (s *Settings) setRolePolicies(value string) error {
	policies, err := shortPairs(value)
	for _, name := range slices.Sorted(maps.Keys(policies)) {
		at := slices.IndexFunc(s.Spec.Roles, func(r job.Role) bool { return r.Name == name })
		if at < 0 {
			return fmt.Errorf("there is no role %q; name it in roles too", name)
		}
		if s.Spec.Roles[at].OnFailure, err = policy(policies[name]); err != nil {
			break
		}
	}
	return err
}

func policy(value string) (job.Policy, error) {
	return oneOf(job.RestartWorker, job.RestartAll, job.Fail, job.Ignore)(value)
}

func checkpointSignal(value string) (syscall.Signal, error) {
	signals := map[string]syscall.Signal{
		"USR1": syscall.SIGUSR1,
		"USR2": syscall.SIGUSR2,
		"HUP":  syscall.SIGHUP,
		"ALRM": syscall.SIGALRM,
		"URG":  syscall.SIGURG,
		"INT":  syscall.SIGINT,
		"TERM": syscall.SIGTERM,
		"QUIT": syscall.SIGQUIT,
	}
	sig, known := signals[strings.TrimPrefix(strings.ToUpper(value), "SIG")]
	if !known {
		return 0, fmt.Errorf("%q is not one of %s", value, strings.Join(slices.Sorted(maps.Keys(signals)), ", "))
	}
	return sig, nil
}
