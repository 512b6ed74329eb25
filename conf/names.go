package conf

import (
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/muster/muster/internal/config"
)

// reservedNames are the settings that Define adds by default, and that Load takes from any flag of their name. The list never
// grows, since a program may have a flag of its own under any other name.
const reservedNames = `
	advertise after cgroups checkpoint-signal cleanup command complete-with config cursor-file data-dir detach devices dir drain env
	event-retention exec fail-fast fast-detection fatal-exit-codes first-progress-timeout follow force free-exit-codes grace history
	history-jobs hook-retries hook-timeout id insecure isolation-timeout job join-timeout json keep-order labels listen log-format
	log-level log-retention max-jobs max-restarts max-running max-task-losses max-worker-restarts memory-limit metadata
	min-free-disk name no-wait null on-failure on-failure-run own-role preempt priority procs progress-timeout reason require
	restart-delay retries retry-delay retry-failed role role-on-failure roles run-as scope session-timeout settle slots spares
	speculate state task task-timeout tasks text timeout tls-ca tls-cert tls-key token token-file type wait watch webhook workers zk
	zk-auth zk-auth-file zk-root zk-tls-ca zk-tls-cert zk-tls-key`

// musterFlags returns the flags that stand for Muster's settings, without the program's own.
func musterFlags(all *pflag.FlagSet) *pflag.FlagSet {
	reserved := strings.Fields(reservedNames)
	chosen := pflag.NewFlagSet(all.Name(), pflag.ContinueOnError)
	chosen.SetNormalizeFunc(all.GetNormalizeFunc())
	all.VisitAll(func(flag *pflag.Flag) {
		if config.HasDefined(flag) || slices.ContainsFunc(reserved, func(name string) bool { return all.Lookup(name) == flag }) {
			chosen.AddFlag(flag)
		}
	})
	return chosen
}
