// What the page works out from a job's events.

import type { JobEvent, Summary, Worker } from "./api";

const isJoin = (e: JobEvent) => e.type === "worker_joined" || e.type === "worker_restarted";
/** How an event ends an attempt, if it does. */
const endOf = (e: JobEvent) => /^worker_(completed|failed|stopped|left)$/.exec(e.type)?.[1];

/** A stretch of time, in milliseconds. */
export interface Interval {
  from: number;
  to: number;
}

/** The times in which no master led. The summary has their lengths, and each has ended with an election. */
export function outages(summary: Summary, events: JobEvent[]): Interval[] {
  const lengths = new Map(summary.outages?.map((outage) => [outage.epoch, outage.seconds * 1000]));
  return events.flatMap((e, i) => {
    const length = e.type === "master_elected" && lengths.get(e.epoch);
    if (!length) return [];
    const to = Date.parse(e.time);
    return [{ from: Math.max(to - length, Date.parse(events[i - 1]?.time ?? summary.created)), to }];
  });
}

/** An epoch, a generation or an attempt on the timeline. Times are in milliseconds. */
export interface Span {
  from: number;
  /** Unset while it lasts. */
  to?: number;
  label: string;
  end?: string;
}

/** One row of the timeline. */
export interface Lane {
  name: string;
  worker?: number;
  spans: Span[];
}

const maxWorkerLanes = 8;
const maxSpans = 100;

/** Lanes for the masters, the generations and the workers that have failed most. */
export function lanes(summary: Summary, events: JobEvent[], workers: Worker[], gaps: Interval[]): Lane[] {
  const start = Date.parse(events[0]?.time ?? summary.created);
  const troubles = new Map<number, number>();
  for (const e of events) {
    const weight = { worker_failed: 2, root_cause: 4, worker_left: 1, tasks_withheld: 4 }[e.type];
    if (weight && e.worker !== undefined) troubles.set(e.worker, (troubles.get(e.worker) ?? 0) + weight);
  }
  const worst = [...troubles].sort(([, a], [, b]) => b - a).map(([worker]) => worker);
  const chosen = [...new Set([...worst, ...workers.slice(0, maxWorkerLanes).map((w) => w.worker)])]
    .slice(0, maxWorkerLanes)
    .sort((a, b) => a - b);
  const epochs: Span[] = [];
  const generations: Span[] = [];
  const attempts = new Map(chosen.map((worker) => [worker, [] as Span[]]));
  const close = (spans: Span[] | undefined, at: number, end: string) => {
    const last = spans?.at(-1);
    if (last && last.to === undefined) Object.assign(last, { to: at, end });
  };
  for (const e of events) {
    const at = Date.parse(e.time);
    const own = attempts.get(e.worker ?? -1);
    const end = endOf(e);
    if (e.epoch > 0 && epochs.at(-1)?.label !== String(e.epoch)) {
      close(epochs, gaps.find((gap) => gap.to === at)?.from ?? at, "");
      epochs.push({ from: at, label: String(e.epoch) });
    }
    // A submitted job without slots has no master.
    if (summary.placement && (e.type === "job_queued" || e.type === "job_paused")) close(epochs, at, "");
    if (e.type === "all_joined" || (end && end !== "completed") || e.type.startsWith("job_"))
      close(generations, at, end ?? "");
    if (e.type === "all_joined") generations.push({ from: at, label: String(e.generation) });
    if (isJoin(e)) own?.push({ from: at, label: String(e.attempt) });
    // An attempt may have begun before the oldest event that the page has.
    if (end && own && own.at(-1)?.label !== String(e.attempt))
      own.push({ from: own.at(-1)?.to ?? start, label: String(e.attempt) });
    if (end) close(own, at, end);
  }
  if (generations.length === 0 && summary.state === "running")
    generations.push({ from: start, label: String(summary.generation) });
  for (const [worker, spans] of attempts) {
    if (spans.length === 0 && workers[worker]?.state === "running")
      spans.push({ from: start, label: String(workers[worker].attempt) });
  }
  return [
    { name: "Epoch", spans: epochs },
    ...(summary.tasks ? [] : [{ name: "Generation", spans: generations }]),
    ...[...attempts].map(([worker, spans]) => ({ name: `Worker ${worker}`, worker, spans })),
  ].map((lane) => ({
    ...lane,
    spans: lane.spans.slice(-maxSpans),
  }));
}

/** The data of the charts, with one entry for each step of time. A count is null while no master led. */
export interface Series {
  /** Seconds. */
  times: number[];
  /** The fewest at any moment of a step, so that a short restart shows. */
  running: (number | null)[];
  completed: (number | null)[];
  /** The most at any moment of a step that had failed, and that the job was waiting for. */
  down: (number | null)[];
  failures: number[];
}

const steps = 120;

type Kind = "running" | "completed" | "down" | "absent";

function kindOf(state?: string): Kind {
  if (state === "failed") return "down";
  return state === "running" || state === "completed" ? state : "absent";
}

/** What each worker was before some events. Its oldest event tells; one with no event is as it was. */
function kindsBefore(events: JobEvent[], workers: Worker[]): Kind[] {
  const kinds = workers.map((w) => (w.rank < 0 ? "absent" : kindOf(w.state)));
  for (const e of events.toReversed()) {
    if (e.worker !== undefined && (isJoin(e) || endOf(e))) kinds[e.worker] = isJoin(e) ? "absent" : "running";
  }
  return kinds;
}

/** Replays events to count workers and failures over time, up to a moment in milliseconds. */
export function series(events: JobEvent[], workers: Worker[], until: number, gaps: Interval[]): Series {
  const from = Date.parse(events[0]?.time ?? "") || until;
  const width = Math.max((until - from) / steps, 1);
  const kinds = kindsBefore(events, workers);
  const counts = { running: 0, completed: 0, down: 0, absent: 0 };
  for (const kind of kinds) counts[kind]++;
  const become = (worker: number, kind: Kind) => {
    counts[kinds[worker] ?? "absent"]--;
    counts[kind]++;
    kinds[worker] = kind;
  };
  const replay = (e: JobEvent) => {
    if (e.worker !== undefined && (isJoin(e) || endOf(e))) become(e.worker, isJoin(e) ? "running" : kindOf(endOf(e)));
    // A generation that forms without a worker no longer waits for it.
    if (e.type !== "all_joined" || counts.down === 0) return;
    for (const [worker, kind] of kinds.entries()) {
      if (kind === "down") become(worker, "absent");
    }
  };

  const all: Series = { times: [], running: [], completed: [], down: [], failures: [] };
  let next = 0;
  for (let step = 0; step <= steps; step++) {
    const at = from + step * width;
    let failures = 0;
    let { running, down } = counts;
    for (let e = events[next]; e && (Date.parse(e.time) < at + width || step === steps); e = events[++next]) {
      replay(e);
      running = Math.min(running, counts.running);
      down = Math.max(down, counts.down);
      failures += Number(e.type === "worker_failed");
    }
    const isKnown = !gaps.some((gap) => gap.from <= at && at < gap.to);
    all.times.push(at / 1000);
    all.running.push(isKnown ? running : null);
    all.completed.push(isKnown ? counts.completed : null);
    all.down.push(isKnown ? down : null);
    all.failures.push(failures);
  }
  return all;
}
