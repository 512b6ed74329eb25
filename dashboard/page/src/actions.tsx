import { Action } from "./action";
import { hasEnded, isParked, jobPath, type Summary } from "./api";
import { count } from "./format";
import { useSession } from "./session";

interface JobProps {
  summary: Summary;
}

/** The buttons in a job's header. */
export function JobActions({ summary }: JobProps) {
  const { job } = summary;
  const { online, exited } = useSession();
  const isActive = !hasEnded(summary) && summary.state !== "stopping";
  if (exited) return null;
  return (
    <span class="actions last">
      {canRetry(summary) && <Retry summary={summary} />}
      {isActive && !summary.tasks && <GroupActions summary={summary} />}
      {isActive && (summary.tasks || summary.placement) && <Pause summary={summary} />}
      {online && (
        <a id="report" class="button" download href={`api/v1/${jobPath(job)}/report.html`} title="One page to pass on">
          Report
        </a>
      )}
      {isActive && (
        <Action
          id="cancel"
          job={job}
          path="cancel"
          danger
          labels={["Cancel job", `Cancel job ${job}?`, "Cancel the job"]}
        >
          <p>All its workers are stopped, and it cannot be resumed.</p>
        </Action>
      )}
    </span>
  );
}

/** Whether a retry would run anything. */
export function canRetry(summary: Summary): boolean {
  const { tasks, state } = summary;
  if (!tasks || state === "completed" || state === "stopping") return false;
  return hasEnded(summary) ? tasks.completed < tasks.total : tasks.failed > 0;
}

function Retry({ summary }: JobProps) {
  const { job } = summary;
  return (
    <Action id="retry" job={job} path="retry" labels={["Retry", `Retry the failed tasks of job ${job}?`, "Retry"]}>
      <p>
        Those that have completed do not run again.
        {hasEnded(summary) &&
          (summary.placement
            ? " The job goes back in line."
            : " The job is opened again, and then needs a master and workers.")}
      </p>
    </Action>
  );
}

/** Pauses a job, or resumes one that is paused or about to be. */
function Pause({ summary: { job, state, placement } }: JobProps) {
  const [path, label, effect] =
    state === "paused" || placement?.pausing
      ? ["resume", "Resume", placement ? "It goes back in line." : "Its tasks start again."]
      : [
          "pause",
          "Pause",
          placement
            ? "Its workers are stopped, and its slots are freed."
            : "No more tasks start. Those that run may end.",
        ];
  return (
    <Action key={path} id={path} job={job} path={path} labels={[label, `${label} job ${job}?`, label]}>
      <p>{effect}</p>
    </Action>
  );
}

export function KillTask({ job, task }: { job: string; task: number }) {
  return (
    <Action
      id={`kill-${task}`}
      job={job}
      path={`tasks/${task}/kill`}
      danger
      labels={["Kill", `Kill task ${task}?`, "Kill it"]}
    >
      <p>It is stopped and counts as failed.</p>
    </Action>
  );
}

/** The actions of a job that is no task job: stacks, checkpoint and scale. */
function GroupActions({ summary }: JobProps) {
  const { job } = summary;
  return (
    <>
      {summary.state === "running" && (
        <>
          <Action
            id="stacks"
            job={job}
            path="stacks"
            showsText
            labels={["Stacks", `Take the stacks of job ${job}?`, "Take them"]}
          >
            <p>This shows where each worker stands, with equal stacks grouped. The workers go on.</p>
          </Action>
          <Action
            id="checkpoint"
            job={job}
            path="checkpoint"
            labels={["Checkpoint", `Ask job ${job} for a checkpoint?`, "Ask"]}
          >
            <p>Every worker that has a handler is asked to save.</p>
          </Action>
        </>
      )}
      <Action id="scale" job={job} path="scale" labels={["Scale", `Scale job ${job}?`, "Scale"]}>
        <p>
          {isParked(summary) ? "It has no workers now." : `Its size is now ${count(summary.size, "worker")}.`} Commands
          start again with their new ranks.
          {!summary.placement && " To scale out, start the new workers afterwards."}
        </p>
        <label>
          Workers{" "}
          <input
            id="size"
            name="workers"
            type="number"
            required
            min={summary.min_size ?? 1}
            max={summary.max_size}
            defaultValue={summary.size}
          />
        </label>
      </Action>
    </>
  );
}

export function Drain({ job, worker }: { job: string; worker: number }) {
  return (
    <Action
      id="drain"
      job={job}
      path={`workers/${worker}/drain`}
      danger
      labels={["Drain", `Drain worker ${worker}?`, "Drain it"]}
    >
      <p>
        It is stopped and leaves the job, which is no failure. A spare takes its number; without one, an elastic job
        shrinks and any other waits for a replacement.
      </p>
    </Action>
  );
}
