// The page's side of the HTTP API: the types of its JSON, and the calls that fetch it.
//
// The types come from openapi.d.ts, which `make generate` writes from static/openapi.yaml. Only what that file
// leaves open is narrowed here: the states of a worker, and the columns of a row.

import type { components, paths } from "./openapi";

type Schemas = components["schemas"];

/** The body of a route's answer to a GET. */
type Answer<Path extends keyof paths> = paths[Path] extends {
  get: { responses: { 200: { content: { "application/json": infer Body } } } };
}
  ? Body
  : never;

export type Activity = Schemas["Activity"];
export type Cluster = Schemas["Cluster"];
export type ClusterNode = Schemas["Node"];
export type Health = Schemas["Health"];
export type Incident = Schemas["Incident"];
export type JobEvent = Schemas["Event"];
export type Labels = Schemas["Labels"];
export type ListedJob = Schemas["ListedJob"];
export type Resources = Schemas["Resources"];
export type ShownEvent = Schemas["ShownEvent"];
export type Task = Schemas["TaskResult"];
export type TaskPage = Schemas["TaskPage"];
export type Progress = Schemas["Progress"];
export type Summary = Schemas["Summary"];
export type TaskSummary = Schemas["TaskSummary"];
export type WorkerTasks = Schemas["WorkerTasks"];

/** What this viewer may do: its token if it has one, and the job if the server shows only one. */
export type Access = Answer<"/api/v1/access">;
export type WorkerDetail = Answer<"/api/v1/jobs/{id}/workers/{worker}">;

export type WorkerState = "running" | "completed" | "failed" | "stopped" | "left" | "missing";

/** A worker as the live feed tells of it. Its rank is negative for a number that the job does without. */
export interface Worker
  extends Pick<Schemas["Worker"], "worker" | "attempt" | "host" | "pid" | "cause" | "role" | "rank"> {
  state: WorkerState;
  progress: Progress | null;
  tasks: WorkerTasks | null;
  /** When it made its progress report, in milliseconds by the server's clock, or 0. */
  reported: number;
  /** What is the matter with a worker that counts as running. */
  mark: "" | "gone" | "stopping" | "silent";
}

/** A worker as an array, which is how a frame carries it. */
export type Row = [
  worker: Worker["worker"],
  state: Worker["state"],
  attempt: Worker["attempt"],
  host: Worker["host"],
  pid: Worker["pid"],
  cause: Worker["cause"],
  role: Worker["role"],
  rank: Worker["rank"],
  progress: Worker["progress"],
  tasks: Worker["tasks"],
];

/** One message of the live feed. */
export type Frame = Omit<Schemas["Frame"], "rows"> & { rows?: Row[] };

/** An answer of the server with an error status. */
export class Refusal extends Error {
  constructor(
    readonly status: number,
    message: string,
  ) {
    super(message);
  }
}

/** No answer from Muster: the network has failed, the time is up, or a proxy has answered in its place. */
export class NoAnswer extends Error {
  constructor() {
    super("the server does not answer");
  }
}

interface CallOptions {
  method?: "POST";
  token?: string;
  signal?: AbortSignal;
  /** In milliseconds. */
  timeout?: number;
}

/** Fetches JSON from a path below the API's root. It throws only a Refusal or NoAnswer, whose messages are for people. */
export async function call<T>(path: string, { method, token, signal, timeout = 15_000 }: CallOptions = {}): Promise<T> {
  let response: Response;
  let body: T & { error?: unknown };
  try {
    response = await fetch(`api/v1/${path}`, {
      method,
      headers: token ? { Authorization: `Bearer ${token}` } : {},
      signal: AbortSignal.any([AbortSignal.timeout(timeout), ...(signal ? [signal] : [])]),
    });
    body = await response.json();
  } catch {
    throw new NoAnswer();
  }
  if (response.ok) return body;
  throw typeof body?.error === "string" ? new Refusal(response.status, body.error) : new NoAnswer();
}

export function isRefusal(error: unknown, status: number): error is Refusal {
  return error instanceof Refusal && error.status === status;
}

/** The path of a job, below the API's root. */
export function jobPath(id: string): string {
  return `jobs/${encodeURIComponent(id)}`;
}

/** Opens a feed at a path below the API's root. */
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
