// The JSON of the HTTP API, as far as the page reads it.

export const workerStates = ["running", "completed", "failed", "stopped", "left", "missing"] as const;
export type WorkerState = (typeof workerStates)[number];

export interface JobEvent {
  seq: number;
  time: string;
  type: string;
  epoch: number;
  generation: number;
  worker?: number;
  attempt?: number;
  host?: string;
  cause?: string;
  message?: string;
  stderr_tail?: string;
  traceback?: string;
  knock_on?: boolean;
  size?: number;
  name?: string;
  checkpoint?: number;
  task?: number;
  input?: string;
}

export interface TaskSummary {
  total: number;
  waiting: number;
  running: number;
  completed: number;
  failed: number;
  slots: number;
  rate: number;
  remaining_seconds?: number;
  names: { name: string; total: number; completed: number; failed: number; mean_seconds: number }[];
}

export interface TaskResult {
  task: number;
  name: string;
  input: string;
  state: string;
  attempt: number;
  worker: number | null;
  output: string;
  truncated: boolean;
  cause?: string;
  message?: string;
  stderr_tail?: string;
}

export interface WorkerTasks {
  slots: number;
  running: number;
  completed: number;
  failed: number;
}

export interface Progress {
  step: number;
  total?: number;
  text?: string;
  remaining_seconds?: number;
}

export interface Placement {
  priority: number;
  command: string[];
  position?: number;
  waiting?: string;
  nodes?: Record<string, number>;
}

export interface ClusterNode {
  name: string;
  state: string;
  reason?: string;
  slots: number;
  booked: number;
  jobs?: Record<string, number>;
  labels?: Record<string, string>;
  load?: {
    cores: number;
    free_cores: number;
    memory_bytes: number;
    free_memory_bytes: number;
    free_disk_bytes: number;
  };
}

export interface Cluster {
  scheduler: { address: string } | null;
  safe_mode: boolean;
  nodes: ClusterNode[];
}

export interface Summary {
  job: string;
  job_uid: string;
  state: string;
  size: number;
  seq: number;
  epoch: number;
  generation: number;
  restarts: number;
  max_restarts: number;
  on_failure: string;
  min_size?: number;
  max_size?: number;
  roles?: { name: string; workers: number }[];
  spares?: number;
  checkpoint?: number;
  barriers?: { name: string; missing: number[] }[];
  stragglers?: { worker: number }[];
  tasks?: TaskSummary;
  placement?: Placement;
  created: string;
  message?: string;
  leader: { address: string } | null;
  standbys?: string[];
  broken_by?: JobEvent;
  first_failure: JobEvent | null;
  root_cause: JobEvent | null;
}

export interface Worker {
  worker: number;
  state: WorkerState;
  attempt: number;
  host: string;
  pid: number;
  cause?: string;
  role: string;
  /** Negative for a number that the job does without. */
  rank: number;
  progress?: Progress | null;
  tasks?: WorkerTasks | null;
}

export interface WorkerDetail extends Worker {
  address?: string;
  metadata?: Record<string, string>;
  events: JobEvent[];
}

export interface Activity {
  /** Base64. */
  log?: string;
  skipped?: number;
  trouble?: string;
  usage?: { cores: number; memory_bytes: number };
  progress?: Progress;
}

export type Row = [
  worker: number,
  state: WorkerState,
  attempt: number,
  host: string,
  pid: number,
  cause: string,
  role: string,
  rank: number,
  progress: Progress | null,
  tasks: WorkerTasks | null,
];

export interface Frame {
  kind: "snapshot" | "history" | "delta";
  n: number;
  away?: boolean;
  summary?: Summary;
  sentence?: string;
  notes?: string[];
  progress?: Progress;
  rows?: Row[];
  events?: JobEvent[];
  milestones?: JobEvent[];
}

/** What this viewer may do: its token if it has one, and the job if the server shows only one. */
export interface Access {
  token: string;
  fingerprint: string;
  job: string;
}

export class Refusal extends Error {
  constructor(
    readonly status: number,
    message: string,
  ) {
    super(message);
  }
}

export async function call<T>(path: string, init: RequestInit = {}): Promise<T> {
  const response = await fetch(`api/v1/${path}`, { signal: AbortSignal.timeout(15_000), ...init });
  const body = await response.json();
  if (!response.ok) throw new Refusal(response.status, body.error);
  return body;
}

export function jobPath(id: string): string {
  return `jobs/${encodeURIComponent(id)}`;
}

export function openSocket(path: string): WebSocket {
  const url = new URL(`api/v1/${path}`, location.href);
  url.protocol = url.protocol.replace("http", "ws");
  return new WebSocket(url);
}

export function hasEnded(summary: Summary): boolean {
  return ["completed", "failed", "cancelled"].includes(summary.state);
}

/** A submitted job that holds no slots has no master, and needs none. */
export function isParked(summary: Summary): boolean {
  return Boolean(summary.placement) && ["queued", "paused"].includes(summary.state);
}
