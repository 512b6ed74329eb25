package config

// verbSettings lists those of the verbs that observe or steer a job.
func verbSettings(s *Settings) []setting {
	return []setting{
		{name: "after", kind: "position", help: "start after this event: SEQ, JOB_UID:SEQ or now", apply: into(&s.After, anyText)},
		{name: "type", kind: list, help: "only events of these types", apply: into(&s.Types, nonEmptyList)},
		{name: "follow", short: "f", kind: boolean, help: "wait for more, until the job ends", apply: into(&s.Follow, truth)},
		{name: "exec", help: "run this shell command for each event, with the event as JSON on its stdin", apply: into(&s.Exec, anyText)},
		{name: "webhook", secret: true, help: "POST each event as JSON to this URL", apply: into(&s.Webhook, webURL)},
		{
			name:  "cursor-file",
			kind:  path,
			help:  "remember the last event handled here, and resume from it",
			apply: into(&s.CursorFile, anyText),
		},
		{
			name:        "hook-retries",
			kind:        number,
			defaultText: "8",
			help:        "further tries of a failing --exec or --webhook",
			apply:       into(&s.HookRetries, between(0, 1e6)),
		},
		{
			name:        "hook-timeout",
			kind:        duration,
			defaultText: "30s",
			help:        "limit on one try of --exec or --webhook",
			apply:       into(&s.HookTimeout, positiveDuration),
		},
		{name: "watch", short: "w", kind: boolean, help: "keep showing the status until the job ends", apply: into(&s.Watch, truth)},
		{name: "text", help: "a few words on what is being done", apply: into(&s.Text, anyText)},
		{name: "allow", kind: duration, help: "let the next report take this long", apply: into(&s.Allow, positiveDuration)},
		{name: "for-all", kind: boolean, help: "this worker has saved for all workers", apply: into(&s.ForAll, truth)},
		{name: "rollback", kind: boolean, help: "replace a recorded checkpoint that has a higher number", apply: into(&s.Rollback, truth)},
		{name: "host", help: "take out every worker on this host", apply: into(&s.Host, anyText)},
		{name: "json", kind: boolean, help: "print JSON", apply: into(&s.JSON, truth)},
		{name: "force", kind: boolean, help: "remove the job even if it is active or damaged", apply: into(&s.Force, truth)},
		{name: "timeout", kind: duration, help: "give up after this long", apply: into(&s.Timeout, anyDuration)},
		{name: "wait", kind: boolean, help: "return only when it is done, with exit code 1 if it fails", apply: into(&s.Wait, truth)},
		{name: "own-role", kind: boolean, help: "wait only for the workers of this worker's role", apply: into(&s.OwnRole, truth)},
		{
			name:        "scope",
			defaultText: "job",
			help:        "how long keys last: job or generation",
			apply:       into(&s.Scope, oneOf[string]("job", "generation")),
		},
		{name: "reason", help: "why, for the job's history", apply: into(&s.Reason, anyText)},
	}
}
