import type { Progress, TaskSummary } from "./api";
import { figure, span } from "./format";

/** The time that is left. The style sheet hides it on a page that is not live. */
function Estimate({ seconds }: { seconds?: number }) {
  return seconds ? <span class="estimate"> · about {span(Math.ceil(seconds))} left</span> : null;
}

/** How long ago a report was made. Both times are in milliseconds. */
export function age(reported: number, now: number): string {
  return `${span(Math.max(now - reported, 0) / 1000)} ago`;
}

/** One worker's progress in full. */
export function ProgressLine({ progress: { step, total, text, remaining_seconds: left } }: { progress: Progress }) {
  return (
    <>
      {total ? <progress value={step} max={total} /> : null} step {figure(step)}
      {total ? ` of ${figure(total)}` : ""}
      <Estimate seconds={left} />
      {text && ` · ${text}`}
    </>
  );
}

/** One worker's progress, for a narrow cell. */
export function ProgressCell({ progress: { step, total } }: { progress: Progress }) {
  return (
    <>
      {total ? <progress value={step} max={total} /> : null}
      {figure(step)}
    </>
  );
}

/** The progress of the whole job, if its total is known. */
export function Overall({ progress: { step, total, remaining_seconds: left } }: { progress: Progress }) {
  if (!total) return null;
  return (
    <p id="overall">
      <progress value={step} max={total} /> {Math.min(Math.floor((100 * step) / total), 100)}%
      <Estimate seconds={left} />
    </p>
  );
}

/** An estimate of fewer seconds than this is kept for this long, so that it does not flicker. */
const minEstimateLife = 5;

/** The progress of a task job, in which the page has seen no task end for quietSeconds. */
export function TaskBar({ tasks, quietSeconds }: { tasks: TaskSummary; quietSeconds: number }) {
  // The master works out the rate only when a task ends, so its estimate can outlast the time that it gave.
  const holds = quietSeconds <= Math.max(tasks.remaining_seconds ?? 0, minEstimateLife);
  const ended = tasks.completed + tasks.failed;
  const rate = tasks.rate.toLocaleString("en", { maximumSignificantDigits: 3 });
  return (
    <p id="overall">
      <progress value={ended} max={tasks.total || 1} /> {figure(ended)} of {figure(tasks.total)}
      {holds && tasks.running > 0 && tasks.rate > 0 && <span class="estimate"> · {rate} a second</span>}
      {holds && <Estimate seconds={tasks.remaining_seconds} />}
    </p>
  );
}
