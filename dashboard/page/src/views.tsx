import type { JobEvent, Status, Worker } from "./api";
import type { View } from "./live";

const workersShown = 500;

export function Page({ status, events, trouble }: View) {
  return (
    <>
      {trouble && (
        <p class="banner" role="alert">
          Not live: {trouble}. Trying again…
        </p>
      )}
      {status && (
        <main>
          <Heading status={status} />
          <Failure event={status.root_cause ?? status.first_failure} />
          <div class="columns">
            <Workers workers={status.workers} />
            <Events events={events} />
          </div>
        </main>
      )}
    </>
  );
}

function Heading({ status }: { status: Status }) {
  const { missing } = status;
  const waiting = `Waiting for worker${missing.length > 1 ? "s" : ""} ${missing.slice(0, 20).join(", ")}${missing.length > 20 ? " …" : ""}`;
  return (
    <header>
      <h1>
        {status.job}{" "}
        <span id="state" class={`badge ${status.state}`}>
          {status.state}
        </span>
      </h1>
      <p class="facts">
        {status.size} workers · generation {status.generation} · {status.restarts} of {status.max_restarts} restarts ·
        epoch {status.epoch} · {status.leader ? `led by ${status.leader.address}` : "no leader"}
      </p>
      <p>{status.state === "forming" && missing.length > 0 ? waiting : status.message}</p>
    </header>
  );
}

function Failure({ event }: { event: JobEvent | null }) {
  if (!event) return null;
  return (
    <section id="failure">
      <h2>{event.type === "root_cause" ? "Latest root cause" : "First failure so far"}</h2>
      <p>{describe(event)}</p>
      {event.stderr_tail && <pre>{event.stderr_tail}</pre>}
    </section>
  );
}

function Workers({ workers }: { workers: Worker[] }) {
  const troubled = (w: Worker) => Number(w.state !== "running" && w.state !== "completed");
  const cut = workers.length > workersShown;
  const shown = cut ? workers.toSorted((a, b) => troubled(b) - troubled(a)).slice(0, workersShown) : workers;
  return (
    <section>
      <h2>Workers{cut && ` (${workersShown} of ${workers.length}, troubled ones first)`}</h2>
      <table id="workers">
        <thead>
          <tr>
            <th>Worker</th>
            <th>State</th>
            <th>Attempt</th>
            <th>Host</th>
            <th>PID</th>
          </tr>
        </thead>
        <tbody>
          {shown.map((w) => (
            <tr key={w.worker}>
              <td>{w.worker}</td>
              <td>
                <span class={`badge ${w.state}`}>{w.state}</span> {w.cause}
              </td>
              <td>{w.attempt || ""}</td>
              <td>{w.host}</td>
              <td>{w.pid || ""}</td>
            </tr>
          ))}
        </tbody>
      </table>
    </section>
  );
}

function Events({ events }: { events: JobEvent[] }) {
  return (
    <section>
      <h2>Events</h2>
      <table id="events">
        <tbody>
          {events.map((event) => (
            <tr key={event.seq}>
              <td class="facts">{event.seq}</td>
              <td class="facts">{new Date(event.time).toLocaleTimeString([], { hour12: false })}</td>
              <td class={event.type.endsWith("_failed") || event.type === "root_cause" ? "failed" : ""}>
                {event.type}
              </td>
              <td>{describe(event)}</td>
            </tr>
          ))}
        </tbody>
      </table>
    </section>
  );
}

function describe(event: JobEvent): string {
  const parts = [
    event.worker !== undefined && `worker ${event.worker} (attempt ${event.attempt}) on ${event.host}`,
    event.type === "master_elected" && `epoch ${event.epoch}`,
    event.type === "all_joined" && `generation ${event.generation}, size ${event.size}`,
    event.message,
  ];
  return parts.filter(Boolean).join(": ") + (event.knock_on ? " (knock-on)" : "");
}
