// The JSON of the HTTP API, as far as the page reads it.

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
  knock_on?: boolean;
  size?: number;
}

export interface Worker {
  worker: number;
  state: string;
  attempt: number;
  host: string;
  pid: number;
  cause?: string;
}

export interface Status {
  job: string;
  job_uid: string;
  state: string;
  size: number;
  seq: number;
  oldest_seq: number;
  epoch: number;
  generation: number;
  restarts: number;
  max_restarts: number;
  message?: string;
  leader: { address: string } | null;
  missing: number[];
  first_failure: JobEvent | null;
  root_cause: JobEvent | null;
  workers: Worker[];
}

export async function get<T>(path: string): Promise<T> {
  const response = await fetch(`api/v1/${path}`, { signal: AbortSignal.timeout(15_000) });
  const body = await response.json();
  if (!response.ok) throw new Error(body.error);
  return body;
}

export function openFeed(status: Status, after: number): WebSocket {
  const url = new URL(`api/v1/jobs/${status.job}/events?after=${status.job_uid}:${after}`, location.href);
  url.protocol = url.protocol.replace("http", "ws");
  return new WebSocket(url);
}
