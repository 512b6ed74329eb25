import { canRetry, JobActions } from "./actions";
import { Advice, Command } from "./advice";
import { hasEnded, type Summary } from "./api";
import { clock, commandLine, count, readable, resources, span } from "./format";
import { JobLink } from "./jobs";
import type { Job } from "./live";
import { slowWorkers } from "./looks";
import { Overall, TaskBar } from "./progress";
import { useSession } from "./session";

interface Props {
  job: Job;
  /** What the page has may no longer be true. */
  outdated: boolean;
  select: (worker?: number) => void;
}

/** The job's name, facts and actions, and the sentence that says what it is doing. */
export function Heading({ job, outdated, select }: Props) {
  const { access } = useSession();
  const { summary } = job;
  return (
    <header>
      <div class="toolbar">
        {access.job ? (
          <span class="brand">Muster</span>
        ) : (
          <a class="brand" href=".">
            Muster
          </a>
        )}
        <h1>{summary.job}</h1>
        <span id="state" class={`badge ${job.labels.state}`}>
          {job.labels.state}
        </span>
        <span id="facts" class="muted">
          {factsOf(job, outdated)}
        </span>
        <JobActions summary={summary} />
      </div>
      <Verdict job={job} select={select} />
      <Particulars summary={summary} runningSeconds={job.health.running_seconds} />
    </header>
  );
}

/** Nobody is named as leader unless that is known to be true now. */
function factsOf({ summary, labels, health }: Job, outdated: boolean): string {
  const roles = summary.roles?.map((role) => `${role.workers} ${role.name}`).join(", ");
  const isLed = !outdated && !hasEnded(summary);
  const restarts = `${summary.restarts} of ${count(summary.max_restarts, "restart")}`;
  return [
    roles ? `${labels.size} (${roles})` : labels.size,
    summary.spares && count(summary.spares, "spare"),
    summary.tasks
      ? !hasEnded(summary) && count(summary.tasks.slots, "slot")
      : `generation ${summary.generation} · ${restarts} · ${summary.on_failure}`,
    summary.placement && `priority ${summary.placement.priority}`,
    `epoch ${summary.epoch}`,
    isLed && summary.leader && `leader ${summary.leader.address}`,
    isLed && health.standbys && count(health.standbys, "standby"),
  ]
    .filter(Boolean)
    .join(" · ");
}

const maxNamed = 4;
const linesShown = 4;

/** The sentence, the evidence for it, and the workers to look at. */
function Verdict({ job, select }: Pick<Props, "job" | "select">) {
  const { summary } = job;
  const cause = summary.state === "completed" ? undefined : summary.broken_by;
  const incident = job.incidents.findLast(
    (i) => i.cause.worker === cause?.worker && i.cause.attempt === cause?.attempt,
  );
  const output = incident ? incident.output : (cause?.traceback ?? cause?.stderr_tail);
  const ailing = [...job.workers.filter((w) => w.mark === "silent").map((w) => w.worker), ...slowWorkers(summary)];
  const suspects =
    cause?.worker === undefined ? [...(summary.barriers?.[0]?.missing.slice(0, 1) ?? []), ...ailing] : [cause.worker];
  const isHeldUp =
    summary.barriers || job.labels.state !== summary.state || (summary.state === "running" && ailing.length > 0);
  const mood = cause || summary.state === "failed" ? "failed" : isHeldUp ? "waiting" : summary.state;
  return (
    <div class={`verdict mood-${mood}`}>
      <p id="sentence" aria-live="polite">
        {/* Any other sentence may end in a worker's own words, which must not pass for advice. */}
        {summary.state === "paused" ? <Advice text={job.sentence} /> : job.sentence}
      </p>
      {[incident?.evidence, ...(job.notes ?? [])].filter(Boolean).map((note) => (
        <p key={note} class="note muted">
          {note}
        </p>
      ))}
      {summary.tasks ? (
        <TaskBar tasks={summary.tasks} quietSeconds={(job.now - job.advanced) / 1000} />
      ) : (
        job.progress && <Overall progress={job.progress} />
      )}
      {output && <pre>{readable(output).trimEnd().split("\n").slice(-linesShown).join("\n")}</pre>}
      <p class="suspects">
        {[...new Set(suspects)].slice(0, maxNamed).map((worker) => (
          <button key={worker} type="button" class="link" onClick={() => select(worker)}>
            Open worker {worker}
          </button>
        ))}
      </p>
      <NextStep job={job} />
    </div>
  );
}

/** The command that the job is waiting for, if it waits for one. */
function NextStep({ job: { summary, workers } }: { job: Job }) {
  const { access, exited } = useSession();
  // The store of a run of its own goes with that run.
  if (exited && canRetry(summary) && access.flags === access.read_flags) {
    return (
      <p id="next" class="muted">
        To run what has not completed: <Command words={`retry --job ${summary.job}`} />
      </p>
    );
  }
  const needsWorkers = summary.tasks
    ? summary.state === "running" && summary.size === 0
    : summary.state === "forming" && workers.some((w) => w.rank >= 0 && (w.state === "missing" || w.state === "left"));
  if (!needsWorkers || summary.placement) return null;
  return (
    <p id="next" class="muted">
      Start a worker with <Command words={`worker --job ${summary.job} -- CMD`} />
    </p>
  );
}

/** Whose job it is, when it ran, and what it was submitted with. */
function Particulars({ summary, runningSeconds }: { summary: Summary; runningSeconds?: number }) {
  const { placement } = summary;
  const command = commandLine(placement?.command);
  const dependencies = placement?.depends_on?.map(({ job, when, outcome }) => (
    <span key={`${job} ${when}`} class="item">
      <JobLink id={job} /> ({when}){outcome ? `: ${outcome}` : ": not ended"}
    </span>
  ));
  const nodes = Object.entries(placement?.nodes ?? {}).map(([node, slots]) => `${node} (${slots})`);
  const facts = [
    ["Owner", summary.owner],
    ["Created", clock(summary.created)],
    ["Ended", summary.ended && clock(summary.ended)],
    ["Has run", runningSeconds && span(runningSeconds)],
    ["Time limit", placement?.time_limit_seconds && span(placement.time_limit_seconds)],
    ["Each worker needs", resources(placement?.resources)],
    ["Nodes", nodes.length > maxNamed ? count(nodes.length, "node") : nodes.join(", ")],
    ["Starts after", dependencies],
    [
      "Command",
      command && (
        <code class="clamped" title={command}>
          {command}
        </code>
      ),
    ],
  ] as const;
  return (
    <dl id="particulars">
      {facts
        .filter(([, value]) => value)
        .map(([name, value]) => (
          <div key={name}>
            <dt>{name}</dt>
            <dd>{value}</dd>
          </div>
        ))}
    </dl>
  );
}
