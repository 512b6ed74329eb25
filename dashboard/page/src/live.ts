// What the frames of the two feeds add up to: a job, and the listing of all jobs.

import {
  type Cluster,
  type Frame,
  hasEnded,
  type Incident,
  jobPath,
  type Labels,
  type ListedJob,
  type Progress,
  type ShownEvent,
  type Summary,
  type Task,
  type Worker,
} from "./api";
import type { Subject } from "./connection";
import type { Checked } from "./session";

const maxEvents = 20_000;
const maxMilestones = 5000;
const maxIncidents = 50;

/** All that the frames so far say of a job. */
export interface Job extends Checked {
  summary: Summary;
  labels: Labels;
  sentence: string;
  notes?: string[];
  progress?: Progress;
  workers: Worker[];
  /** The latest events, oldest first. */
  events: ShownEvent[];
  /** Failures, root causes, generations and elections, which reach further back. */
  milestones: ShownEvent[];
  /** The first and the latest, oldest first. */
  incidents: Incident[];
  /** The first that failed, once the job has ended. */
  failedTasks: Task[];
  /** The server's time at the latest frame, in milliseconds. It stands still while the page is not live. */
  now: number;
  /** The same for the latest frame at which a master was recording the job, or 0. */
  recorded: number;
  /** The same for the frame that last changed the number of tasks that have ended. */
  advanced: number;
}

/** The events of more that come after all known ones. */
function newer(known: ShownEvent[], more: ShownEvent[] = []): ShownEvent[] {
  return more.filter((e) => e.seq > (known.at(-1)?.seq ?? 0));
}

/** Starts afresh from a snapshot. The history stays if it is that of the same run. */
function fromSnapshot(before: Job | undefined, { summary, labels, health }: Frame): Job | undefined {
  if (!summary || !labels || !health) return undefined;
  const fresh = { summary, labels, health, away: false, sentence: "", workers: [], incidents: [], now: 0 };
  if (before?.summary.job_uid === summary.job_uid) return { ...before, ...fresh };
  return { ...fresh, events: [], milestones: [], failedTasks: [], recorded: 0, advanced: 0 };
}

function withIncidents(known: Incident[], changed: Incident[]): Incident[] {
  const byNumber = new Map([...known, ...changed].map((incident) => [incident.number, incident]));
  const all = [...byNumber.values()].sort((a, b) => a.number - b.number);
  return all.toSpliced(1, Math.max(all.length - maxIncidents, 0));
}

const endedTasks = ({ summary: { tasks } }: Job) => (tasks ? tasks.completed + tasks.failed : 0);

function applyToJob(before: Job | undefined, frame: Frame): Job | undefined {
  const job = frame.kind === "snapshot" ? fromSnapshot(before, frame) : before;
  if (!job) return undefined;
  const next = { ...job };
  if (frame.summary && frame.labels) {
    next.summary = frame.summary;
    next.labels = frame.labels;
    next.sentence = frame.sentence ?? "";
    next.notes = frame.notes;
    next.progress = frame.progress;
  }
  if (frame.health) {
    // The server counts a dead master's time as work for as long as that master is on record.
    const { goodput, goodput_text, running_seconds } = frame.health.unled ? job.health : frame.health;
    next.health = { ...frame.health, goodput, goodput_text, running_seconds };
    next.away = frame.away ?? false;
    next.now = Date.parse(frame.health.now);
    if (!next.away && !frame.health.unled) next.recorded = next.now;
  }
  if (!before || !job.advanced || endedTasks(next) !== endedTasks(before)) next.advanced = next.now;
  const events = newer(job.events, frame.events);
  if (events[0]) {
    const unbroken = events[0].seq === (job.events.at(-1)?.seq ?? 0) + 1;
    next.events = unbroken ? job.events.concat(events).slice(-maxEvents) : events;
  }
  const milestones = newer(job.milestones, frame.milestones);
  if (milestones[0]) next.milestones = job.milestones.concat(milestones).slice(-maxMilestones);
  if (frame.incidents) next.incidents = withIncidents(job.incidents, frame.incidents);
  if (frame.failed_tasks) next.failedTasks = frame.failed_tasks;
  if (frame.rows) {
    next.workers = job.workers.slice();
    const marks = new Map(frame.marks?.map((mark) => [mark.worker, mark]));
    for (const [worker, state, attempt, host, pid, cause, role, rank, progress, tasks] of frame.rows) {
      const { reported = 0, mark = "" } = marks.get(worker) ?? {};
      next.workers[worker] = { worker, state, attempt, host, pid, cause, role, rank, progress, tasks, reported, mark };
    }
  }
  return next;
}

export function jobSubject(id: string): Subject<Job> {
  return {
    feed: `${jobPath(id)}/live`,
    probe: `${jobPath(id)}/events?after=now`,
    apply: applyToJob,
    finalProbe: ({ summary, events }) =>
      hasEnded(summary) && events.at(-1)?.seq === summary.seq
        ? `${jobPath(id)}/events?after=${summary.job_uid}:${summary.seq}`
        : undefined,
  };
}

/** All that the frames so far say of the jobs and the cluster. */
export interface Listing extends Checked {
  /** Unset until they have been read. */
  jobs?: ListedJob[];
  cluster?: Cluster;
  /** The jobs are from before a break in the feed, and the next list is whole. */
  leftOver: boolean;
}

function applyToListing(before: Listing | undefined, frame: Frame): Listing | undefined {
  if (!frame.health) return before;
  const leftOver = frame.kind === "snapshot" || (before?.leftOver ?? true);
  const next = { ...before, health: frame.health, away: frame.away ?? false, leftOver };
  if (frame.cluster) next.cluster = frame.cluster;
  if (frame.listed) {
    const known = leftOver ? [] : (before?.jobs ?? []);
    const byID = new Map([...known, ...(frame.jobs ?? [])].map((job) => [job.job, job]));
    for (const id of frame.removed ?? []) byID.delete(id);
    next.jobs = [...byID.values()];
    next.leftOver = false;
  }
  return next;
}

export const listingSubject: Subject<Listing> = { feed: "live", apply: applyToListing };
