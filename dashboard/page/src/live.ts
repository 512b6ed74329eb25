import { useEffect, useState } from "preact/hooks";
import {
  type Access,
  call,
  type Frame,
  hasEnded,
  type JobEvent,
  jobPath,
  openSocket,
  Refusal,
  type Summary,
  type Worker,
} from "./api";

const maxEvents = 20_000;
const retryDelay = 1000;
/** The server sends a frame at least every four seconds. */
const silenceLimit = 9000;

export interface Job {
  summary: Summary;
  sentence: string;
  workers: Worker[];
  /** The newest, oldest first. */
  events: JobEvent[];
  away: boolean;
}

export interface Live {
  job?: Job;
  /** Set while the feed is down: when the last frame came. */
  staleSince?: number;
  /** Why the server will not show the job. */
  refusal?: Refusal;
}

function apply(job: Job | undefined, frame: Frame): Job | undefined {
  if (frame.kind === "snapshot" && frame.summary)
    job = { summary: frame.summary, sentence: "", workers: [], events: [], away: false };
  if (!job) return undefined;
  const next = { ...job, summary: frame.summary ?? job.summary, sentence: frame.sentence ?? job.sentence };
  if (frame.kind !== "history") next.away = frame.away ?? false;
  if (frame.events) next.events = job.events.concat(frame.events).slice(-maxEvents);
  if (frame.rows) {
    next.workers = job.workers.slice();
    for (const [worker, state, attempt, host, pid, cause, role] of frame.rows) {
      next.workers[worker] = { worker, state, attempt, host, pid, cause, role };
    }
  }
  return next;
}

/** Follows one job through restarts of the server, and over to a standby if the server was its master. */
class Feed {
  private live: Live = {};
  private socket?: WebSocket;
  private timer = 0;
  private painting = 0;
  private n = 0;
  private heard = Date.now();
  private closed = false;

  constructor(
    private readonly id: string,
    private readonly access: Access,
    private readonly show: (live: Live) => void,
  ) {
    this.connect();
  }

  close(): void {
    this.closed = true;
    this.disconnect();
    clearTimeout(this.painting);
  }

  private connect(): void {
    this.socket = openSocket(`${jobPath(this.id)}/live`);
    this.socket.onmessage = (message) => this.receive(JSON.parse(message.data));
    this.socket.onclose = () => this.recover();
    this.timer = setTimeout(() => this.recover(), silenceLimit);
  }

  private disconnect(): void {
    clearTimeout(this.timer);
    if (!this.socket) return;
    this.socket.onmessage = this.socket.onclose = null;
    this.socket.close();
  }

  private receive(frame: Frame): void {
    if (frame.kind === "delta" && frame.n !== this.n + 1) {
      this.recover();
      return;
    }
    if (frame.kind !== "history") this.n = frame.n;
    clearTimeout(this.timer);
    this.timer = setTimeout(() => this.recover(), silenceLimit);
    this.heard = Date.now();
    this.live = { job: apply(this.live.job, frame) };
    // A snapshot is shown at once. The frames behind it often come in a burst, which is drawn once.
    if (frame.kind === "snapshot") this.show(this.live);
    else this.painting ||= setTimeout(() => this.paint(), 50);
  }

  private paint(): void {
    this.painting = 0;
    this.show(this.live);
  }

  private async recover(): Promise<void> {
    this.disconnect();
    const { job } = this.live;
    if (job && hasEnded(job.summary)) return;
    this.live = { ...this.live, staleSince: this.heard };
    this.show(this.live);
    // A refused socket says nothing, so ask in a way that does.
    const failure = await call(`${jobPath(this.id)}/events?after=now`, { signal: AbortSignal.timeout(3000) }).then(
      () => undefined,
      (error) => error,
    );
    if (this.closed) return;
    if (failure instanceof Refusal && failure.status < 500) {
      this.live = { refusal: failure };
      this.show(this.live);
    } else if (failure && job && this.access.job) {
      await this.moveToAnotherMaster(job.summary);
    }
    if (!this.closed) this.timer = setTimeout(() => this.connect(), retryDelay);
  }

  private async moveToAnotherMaster(summary: Summary): Promise<void> {
    const others = [summary.leader?.address, ...(summary.standbys ?? [])].filter(
      (address) => address && address !== location.host,
    );
    const knock = async (address?: string) => {
      const target = new URL(`${location.protocol}//${address}/${location.search}`);
      await fetch(new URL("healthz", target), { mode: "no-cors", signal: AbortSignal.timeout(2000) });
      return target;
    };
    const target = await Promise.any(others.map(knock)).catch(() => undefined);
    // An address that answers may be this same server under another name, which is then back.
    const back = await fetch("healthz", { signal: AbortSignal.timeout(1000) }).catch(() => undefined);
    if (!target || back?.ok || this.closed) return;
    if (this.access.token) target.searchParams.set("token", this.access.token);
    location.replace(target);
  }
}

export function useLive(id: string, access: Access): Live {
  const [live, setLive] = useState<Live>({});
  useEffect(() => {
    const feed = new Feed(id, access, setLive);
    return () => feed.close();
  }, [id, access]);
  return live;
}
