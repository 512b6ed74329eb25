// How a worker is shown: as its state, unless there is something more telling to say.

import type { Summary, Worker, WorkerState } from "./api";

export type Look = WorkerState | "slow" | "silent" | "gone" | "unused";

export interface ShownWorker extends Worker {
  look: Look;
}

/** All looks, the most urgent first. */
export const byUrgency: Look[] = [
  "failed",
  "gone",
  "silent",
  "slow",
  "left",
  "missing",
  "stopped",
  "running",
  "completed",
  "unused",
];

/** The numbers of the workers that are slow, by their progress reports or at barriers. */
export function slowWorkers(summary: Summary): number[] {
  return [...(summary.slow_workers ?? []), ...(summary.stragglers ?? [])].map((slow) => slow.worker);
}

export function lookOf(w: Worker, slow: number[]): Look {
  if (w.state === "missing" && w.rank < 0) return "unused";
  if (w.state !== "running") return w.state;
  if (w.mark === "gone" || w.mark === "silent") return w.mark;
  return slow.includes(w.worker) ? "slow" : "running";
}

export function needsAttention(w: ShownWorker): boolean {
  return byUrgency.indexOf(w.look) < byUrgency.indexOf("stopped");
}
