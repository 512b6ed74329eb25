import { get, type JobEvent, openFeed, type Status } from "./api";

const eventsShown = 200;
const refreshDelay = 150;
const retryDelay = 1000;
const finalStates: Record<string, string> = {
  job_completed: "completed",
  job_failed: "failed",
  job_cancelled: "cancelled",
};

export interface View {
  status?: Status;
  /** Newest first. */
  events: JobEvent[];
  /** Why the data may be stale. */
  trouble?: string;
}

/** Follows one job across restarts of its master, and shows every change. */
export class Live {
  private view: View = { events: [] };
  private refreshing = false;

  constructor(private readonly show: (view: View) => void) {}

  async connect(): Promise<void> {
    try {
      const { jobs } = await get<{ jobs: Status[] }>("jobs");
      const id = new URLSearchParams(location.search).get("job") ?? jobs[0]?.job;
      if (id === undefined) throw new Error("there is no job");
      this.follow(await get<Status>(`jobs/${encodeURIComponent(id)}`));
    } catch (error) {
      this.retry(error instanceof TypeError ? "the master does not answer" : (error as Error).message);
    }
  }

  private follow(status: Status): void {
    const oldest = Math.max(status.seq - eventsShown, status.oldest_seq - 1);
    const known = this.view.status?.job_uid === status.job_uid ? this.view.events : [];
    const events = (known[0]?.seq ?? -1) >= oldest ? known : [];
    this.update({ status, events, trouble: undefined });
    const feed = openFeed(status, events[0]?.seq ?? oldest);
    feed.onmessage = (message) => this.receive(JSON.parse(message.data));
    feed.onclose = () => this.retry("the connection to the master is lost");
  }

  private receive(event: JobEvent): void {
    this.view.events = [event, ...this.view.events.slice(0, eventsShown - 1)];
    const { status } = this.view;
    if (status && event.seq > status.seq) {
      // The master exits with the job, so the last changes cannot wait for a refresh.
      const worker = status.workers[event.worker ?? -1];
      const ended = /^worker_(completed|failed|stopped|left)$/.exec(event.type)?.[1];
      if (worker && ended) Object.assign(worker, { state: ended, cause: event.cause });
      if (event.type === "root_cause") status.root_cause = event;
      const state = finalStates[event.type];
      if (state) Object.assign(status, { state, message: event.message, seq: event.seq });
    }
    this.refreshSoon();
  }

  private refreshSoon(): void {
    if (this.refreshing) return;
    this.refreshing = true;
    setTimeout(async () => {
      this.update({});
      const status = await get<Status>(`jobs/${this.view.status?.job}`).catch(() => undefined);
      this.refreshing = false;
      // A failed refresh is not retried here: the feed closes too, and connecting reads afresh.
      if (!status || status.job_uid !== this.view.status?.job_uid) return;
      if (status.seq >= this.view.status.seq) this.update({ status });
      if (status.seq < (this.view.events[0]?.seq ?? 0)) this.refreshSoon();
    }, refreshDelay);
  }

  private retry(trouble: string): void {
    const over = Object.values(finalStates).includes(this.view.status?.state ?? "");
    this.update({ trouble: over ? undefined : trouble });
    if (!over) setTimeout(() => this.connect(), retryDelay);
  }

  private update(change: Partial<View>): void {
    this.view = { ...this.view, ...change };
    this.show(this.view);
  }
}
