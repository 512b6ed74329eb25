package config

import (
	"github.com/muster/muster/internal/model/jobstate"
	"github.com/muster/muster/internal/zk/store"
	"github.com/muster/muster/job"
)

// storeSettings lists those that nearly every verb has: the settings file, ZooKeeper and the log.
func storeSettings(s *Settings) []setting {
	return []setting{
		{name: "config", kind: path, help: "settings file: YAML, TOML or JSON", apply: func(string) error { return nil }},
		{
			name:             "zk",
			kind:             list,
			defaultText:      store.DefaultServers,
			defaultOnlyShown: true,
			help:             "ZooKeeper servers: host[:port],…[/chroot]",
			apply:            into(&s.ZooKeeper.Servers, nonEmptyList),
		},
		{name: "zk-root", defaultText: store.DefaultRoot, help: "znode that holds all jobs", apply: into(&s.ZooKeeper.Root, anyText)},
		{
			name:        "zk-auth",
			secret:      true,
			alternative: "zk-auth-file",
			help:        "digest user:password; other users can read flags, so prefer --zk-auth-file or MUSTER_ZK_AUTH",
			apply:       into(&s.ZooKeeper.Auth, anyText),
		},
		{
			name:        "zk-auth-file",
			kind:        path,
			alternative: "zk-auth",
			help:        "file that holds user:password",
			apply:       into(&s.ZooKeeper.Auth, store.ReadSecret),
		},
		{
			name:  "zk-tls-ca",
			kind:  path,
			help:  "reach ZooKeeper over TLS, trusting the CAs in this PEM file",
			apply: into(&s.zkTLS.CA, anyText),
		},
		{name: "zk-tls-cert", kind: path, help: "PEM certificate to show to ZooKeeper", apply: into(&s.zkTLS.Cert, anyText)},
		{name: "zk-tls-key", kind: path, help: "PEM key of --zk-tls-cert", apply: into(&s.zkTLS.Key, anyText)},
		{
			name:        "session-timeout",
			kind:        duration,
			defaultText: store.DefaultSessionTimeout.String(),
			help:        "silence after which ZooKeeper takes a process for dead",
			apply:       into(&s.ZooKeeper.SessionTimeout, positiveDuration),
		},
		{
			name:        "log-level",
			defaultText: "info",
			help:        "debug, info, warn or error",
			apply:       into(&s.LogLevel, oneOf[string]("debug", "info", "warn", "warning", "error")),
		},
		{name: "log-format", defaultText: "text", help: "text or json", apply: into(&s.LogFormat, oneOf[string]("text", "json"))},
	}
}

// processSettings lists those of a master or a wrapper, which are not stored with the job.
func processSettings(s *Settings) []setting {
	return []setting{
		{name: "listen", help: "host:port to listen on", apply: into(&s.Listen, anyText)},
		{name: "ports", help: "open no other ports than these beside --listen, such as 7100-7199", apply: into(&s.Ports, anyText)},
		{name: "advertise", help: "host[:port] that others should use (default: detected)", apply: into(&s.Advertise, anyText)},
		{
			name:        "token",
			secret:      true,
			alternative: "token-file",
			help:        "HTTP token (default: derived from the job); prefer --token-file or MUSTER_TOKEN",
			apply:       into(&s.Token, token),
		},
		{name: "token-file", kind: path, alternative: "token", help: "file that holds the HTTP token", apply: into(&s.Token, tokenFile)},
		{
			name:  "tls-cert",
			kind:  path,
			help:  "PEM certificate: a master serves it, a worker shows it to the master",
			apply: into(&s.tls.Cert, anyText),
		},
		{name: "tls-key", kind: path, help: "PEM key of --tls-cert", apply: into(&s.tls.Key, anyText)},
		{name: "tls-ca", kind: path, help: "require client certificates from the CAs in this PEM file", apply: into(&s.tls.CA, anyText)},
		{
			name:        "fast-detection",
			kind:        boolean,
			defaultText: "true",
			help:        "probe for dead processes; with =false only session expiry shows them",
			apply:       into(&s.FastDetection, truth),
		},
		{
			name:  "data-dir",
			kind:  path,
			help:  "keep the embedded server's data in this folder (default: in memory)",
			apply: into(&s.DataDir, anyText),
		},
		{name: "id", kind: number, help: "the worker's number", apply: into(&s.ID, optional(between(0, job.MaxWorkers-1)))},
		{
			name:        "procs",
			kind:        number,
			defaultText: "1",
			help:        "workers to run; with --id they take consecutive numbers",
			apply:       into(&s.Procs, between(1, job.MaxWorkers)),
		},
		{name: "role", help: "take a number of this role only", apply: into(&s.Role, anyText)},
		{
			name:  "checkpoint-signal",
			help:  "signal that asks the command for a checkpoint, such as USR1",
			apply: into(&s.CheckpointSignal, checkpointSignal),
		},
		{
			name:        "linger",
			kind:        duration,
			defaultText: jobstate.DefaultLinger.String(),
			help:        "how long what a successful command left running may take to finish",
			apply:       into(&s.Linger, anyDuration),
		},
		{
			name:  "stack-command",
			help:  "line for sh that prints the stack of process {pid}, such as: gdb -batch -ex bt -p {pid}",
			apply: into(&s.StackCommand, anyText),
		},
		{
			name:  "preload",
			kind:  list,
			help:  "start Python commands from an interpreter that has imported these modules, such as torch,torch._dynamo",
			apply: into(&s.Preload, pythonModules),
		},
		{
			name:  "stdin-worker",
			kind:  number,
			help:  "give this worker the input, as for a debugger (default: the only worker, or none)",
			apply: into(&s.StdinWorker, optional(between(0, job.MaxWorkers-1))),
		},
		{
			name:  "health-check",
			help:  "line for sh that must pass before this host offers workers, and again after a root cause here",
			apply: into(&s.HealthCheck, anyText),
		},
		{
			name:        "health-check-timeout",
			kind:        duration,
			defaultText: "1m",
			help:        "how long --health-check may take",
			apply:       into(&s.HealthCheckTimeout, positiveDuration),
		},
		{
			name:        "leave-exit-code",
			kind:        number,
			defaultText: "0",
			help:        "what to exit with after SIGTERM has made the workers leave",
			apply:       into(&s.LeaveExitCode, between(0, 255)),
		},
		{name: "no-wait", kind: boolean, help: "start the command without waiting for all workers", apply: into(&s.NoWait, truth)},
		{
			name:           "metadata",
			kind:           pairs,
			commasInValues: true,
			help:           "entry for the roster; may be repeated",
			apply:          into(&s.Metadata, metadata),
		},
		{
			name:  "isolation-timeout",
			kind:  duration,
			help:  "kill the command when ZooKeeper has been silent this long (default: never)",
			apply: into(&s.IsolationTimeout, anyDuration),
		},
	}
}
