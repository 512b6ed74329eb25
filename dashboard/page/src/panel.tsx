import { useEffect, useRef } from "preact/hooks";
import { Drain } from "./actions";
import { useActivity } from "./activity";
import { Command } from "./advice";
import { hasEnded, type Incident, type JobEvent, jobPath, type Worker, type WorkerDetail } from "./api";
import { useFetched } from "./fetched";
import { bytes, clock, readable, workload } from "./format";
import { IncidentEvidence } from "./incidents";
import type { Job } from "./live";
import { Log } from "./log";
import { lookOf, slowWorkers } from "./looks";
import { age, ProgressLine } from "./progress";
import { useSession } from "./session";
import { StateLabel } from "./shapes";

interface Props {
  job: Job;
  worker: Worker;
  /** What the page has may no longer be true. */
  outdated: boolean;
  close: () => void;
}

/** One worker's facts, attempts and log, beside the job's page. */
export function Panel({ job, worker, outdated, close }: Props) {
  const { summary } = job;
  const { online } = useSession();
  const path = `${jobPath(summary.job)}/workers/${worker.worker}`;
  const version = `${worker.state} ${worker.attempt} ${summary.root_cause?.seq}`;
  const { value: detail, trouble } = useFetched<WorkerDetail>(path, version);
  const activity = useActivity(path);
  const self = useRef<HTMLElement>(null);
  useEffect(() => {
    const before = document.activeElement;
    self.current?.focus();
    return () => (before instanceof HTMLElement ? before.focus({ preventScroll: true }) : undefined);
  }, []);

  const isRunning = worker.state === "running";
  const usage = isRunning ? activity.usage : undefined;
  // Only the leader knows whether an estimate still holds.
  const progress =
    worker.progress ?? (isRunning && activity.progress && { ...activity.progress, remaining_seconds: 0 });
  const facts = [
    ["Role", worker.role !== "default" && worker.role],
    ["Rank", worker.rank !== worker.worker && (worker.rank < 0 ? "none" : String(worker.rank))],
    ["Tasks", worker.tasks && workload(worker.tasks)],
    ["Host", worker.host],
    ["PID", worker.pid || ""],
    ["Address", detail?.address],
    ["CPU", usage && `${Math.round(usage.cores * 100)}%`],
    ["Memory", usage && bytes(usage.memory_bytes)],
    ["Files", detail?.log_dir],
    ...Object.entries(detail?.metadata ?? {}),
  ].filter(([, value]) => value);
  // Without the server, the feed's shortened events stand in for those that were not fetched.
  const fetched = detail?.events ?? [];
  const isLater = (e: JobEvent) => e.worker === worker.worker && e.seq > (fetched.at(-1)?.seq ?? 0);
  const events = online ? fetched : [...fetched, ...job.events.filter(isLater)];
  return (
    <aside id="panel" ref={self} class={outdated ? "stale" : ""} tabIndex={-1} aria-label={`Worker ${worker.worker}`}>
      <div class="toolbar">
        <h1>Worker {worker.worker}</h1>
        <StateLabel state={lookOf(worker, slowWorkers(summary))} />
        <span class="actions last">
          {isRunning && <Drain job={summary.job} worker={worker.worker} />}
          <button type="button" onClick={close}>
            Close <kbd>Esc</kbd>
          </button>
        </span>
      </div>
      <dl>
        {facts.map(([name, value]) => (
          <div key={`${name} ${value}`}>
            <dt>{name}</dt>
            <dd>{value}</dd>
          </div>
        ))}
      </dl>
      {progress && (
        <p id="progress">
          <ProgressLine progress={progress} />
          {worker.reported > 0 && <span class="muted"> · reported {age(worker.reported, job.now)}</span>}
        </p>
      )}
      {trouble && <p class="failed">The attempts may be out of date: {trouble}.</p>}
      <Attempts events={events} incidents={job.incidents} />
      {worker.attempt > 0 ? (
        <Log
          path={path}
          name={`${summary.job}-worker-${worker.worker}`}
          attempts={worker.attempt}
          followed={activity}
        />
      ) : (
        <p class="empty">
          It has not joined.{" "}
          {!summary.placement && !hasEnded(summary) && (
            <>
              Start it with <Command words={`worker --job ${summary.job} --id ${worker.worker} -- CMD`} />
            </>
          )}
        </p>
      )}
    </aside>
  );
}

/** A worker's attempts, newest first. The latest that has failed is open. */
function Attempts({ events, incidents }: { events: JobEvent[]; incidents: Incident[] }) {
  const attempts = [...Map.groupBy(events, (e) => e.attempt)].reverse();
  const latestFailure = events.findLast((e) => e.type === "worker_failed");
  return (
    <div id="attempts">
      {attempts.length > 0 && <h2>Attempts</h2>}
      {attempts.map(([attempt, own]) => {
        const end = own.find((e) => /^worker_(completed|failed|stopped|left)$/.test(e.type));
        const outcome = end?.type.replace("worker_", "") ?? "running";
        const incident = incidents.find(({ cause }) => cause.worker === end?.worker && cause.attempt === attempt);
        const output = end?.traceback ?? end?.stderr_tail;
        return (
          <details key={attempt} open={end === latestFailure && end !== undefined}>
            <summary>
              <b>Attempt {attempt}</b> <span class={outcome === "failed" ? "failed" : ""}>{end?.cause ?? outcome}</span>{" "}
              {end?.message}{" "}
              {own.some((e) => e.type === "root_cause" && !e.undetermined) ? (
                <span class="badge failed">root cause</span>
              ) : (
                end?.knock_on && <span class="badge muted">knock-on</span>
              )}
            </summary>
            <p class="muted">
              On {own[0]?.host} from {clock(own[0]?.time ?? 0)} {end && `to ${clock(end.time)}`}
            </p>
            {incident ? <IncidentEvidence incident={incident} /> : output && <pre>{readable(output)}</pre>}
          </details>
        );
      })}
    </div>
  );
}
