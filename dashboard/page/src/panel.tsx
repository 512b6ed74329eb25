import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import { type Activity, call, type JobEvent, jobPath, openSocket, type Worker, type WorkerDetail } from "./api";
import { bytes, clock } from "./format";
import { StateLabel } from "./shapes";

const maxLogCharacters = 200_000;

interface Shown extends Pick<Activity, "usage" | "progress"> {
  log: string;
  /** Why there is no more. */
  note?: string;
}

/** Drops terminal escapes, and what a carriage return has overwritten. */
function readable(log: string): string {
  const escapes = new RegExp(`${String.fromCharCode(27)}\\[[0-9;?]*[A-Za-z]`, "g");
  const lastDrawn = (line: string) => line.split("\r").findLast(Boolean) ?? "";
  return log.replace(escapes, "").split("\n").map(lastDrawn).join("\n");
}

function useActivity(path: string, online: boolean): Shown {
  const [shown, setShown] = useState<Shown>({ log: "" });
  useEffect(() => {
    if (!online) return;
    const socket = openSocket(`${path}/log`);
    const decoder = new TextDecoder();
    let now: Shown = { log: "", note: "Asking the worker's host…" };
    setShown(now);
    socket.onmessage = (message) => {
      const activity: Activity = JSON.parse(message.data);
      const chunk = Uint8Array.from(atob(activity.log ?? ""), (character) => character.charCodeAt(0));
      const log = now.log + (activity.skipped ? "[…]\n" : "") + decoder.decode(chunk, { stream: true });
      now = { log: log.slice(-maxLogCharacters), usage: activity.usage ?? now.usage, progress: activity.progress };
      setShown(now);
    };
    socket.onclose = (event) => setShown({ ...now, usage: undefined, note: event.reason || "The log has ended." });
    return () => {
      socket.onmessage = socket.onclose = null;
      socket.close();
    };
  }, [path, online]);
  return shown;
}

export function Panel({
  job,
  worker,
  online,
  close,
}: {
  job: string;
  worker: Worker;
  online: boolean;
  close: () => void;
}) {
  const path = `${jobPath(job)}/workers/${worker.worker}`;
  const [detail, setDetail] = useState<WorkerDetail>();
  const activity = useActivity(path, online);
  const self = useRef<HTMLElement>(null);
  const version = `${worker.state} ${worker.attempt} ${online}`;
  useEffect(() => {
    let wanted = version.endsWith("true");
    // If it fails, the banner says why, and the next change or reconnect asks again.
    if (wanted) call<WorkerDetail>(path).then((found) => wanted && setDetail(found), console.warn);
    return () => {
      wanted = false;
    };
  }, [path, version]);
  useEffect(() => {
    const before = document.activeElement;
    self.current?.focus();
    return () => (before instanceof HTMLElement ? before.focus({ preventScroll: true }) : undefined);
  }, []);

  const { usage, progress } = worker.state === "running" ? activity : { usage: undefined, progress: undefined };
  const facts = [
    ["Host", worker.host],
    ["PID", worker.pid || ""],
    ["Address", detail?.address],
    ["CPU", usage && `${Math.round(usage.cores * 100)}%`],
    ["Memory", usage && bytes(usage.memory_bytes)],
    ...Object.entries(detail?.metadata ?? {}),
  ].filter(([, value]) => value);
  return (
    <aside id="panel" ref={self} tabIndex={-1} aria-label={`Worker ${worker.worker}`}>
      <div class="toolbar">
        <h1>Worker {worker.worker}</h1>
        <StateLabel state={worker.state} />
        <button type="button" class="last" onClick={close}>
          Close <kbd>Esc</kbd>
        </button>
      </div>
      <dl>
        {facts.map(([name, value]) => (
          <div key={`${name} ${value}`}>
            <dt>{name}</dt>
            <dd>{value}</dd>
          </div>
        ))}
      </dl>
      {progress && (
        <p id="progress">
          {progress.total ? <progress value={progress.step} max={progress.total} /> : null} step {progress.step}
          {progress.total ? ` of ${progress.total}` : ""} {progress.text}
        </p>
      )}
      <Attempts events={detail?.events ?? []} />
      <h2>Log</h2>
      {worker.attempt === 0 ? (
        <p class="empty">
          It has not joined. Start it with <code>{`muster worker --job ${job} --id ${worker.worker} -- CMD`}</code>
        </p>
      ) : (
        <Log shown={activity} />
      )}
    </aside>
  );
}

function Attempts({ events }: { events: JobEvent[] }) {
  const attempts = [...Map.groupBy(events, (e) => e.attempt)].reverse();
  const latestTail = events.findLast((e) => e.type === "worker_failed" && e.stderr_tail);
  return (
    <div id="attempts">
      {attempts.length > 0 && <h2>Attempts</h2>}
      {attempts.map(([attempt, own]) => {
        const end = own.find((e) => /_(completed|failed|stopped|left)$/.test(e.type));
        const outcome = end?.type.replace("worker_", "") ?? "running";
        return (
          <details key={attempt} open={end === latestTail && end !== undefined}>
            <summary>
              <b>{attempt}</b> <span class={outcome === "failed" ? "failed" : ""}>{end?.cause ?? outcome}</span>{" "}
              {end?.message}{" "}
              {own.some((e) => e.type === "root_cause") ? (
                <span class="badge failed">root cause</span>
              ) : (
                end?.knock_on && <span class="badge muted">knock-on</span>
              )}
            </summary>
            <p class="muted">
              On {own[0]?.host} from {clock(own[0]?.time ?? 0)} {end && `to ${clock(end.time)}`}
            </p>
            {end?.stderr_tail && <pre>{readable(end.stderr_tail)}</pre>}
          </details>
        );
      })}
    </div>
  );
}

function Log({ shown }: { shown: Shown }) {
  const element = useRef<HTMLPreElement>(null);
  const following = useRef(true);
  useLayoutEffect(() => {
    if (following.current) element.current?.scrollTo(0, element.current.scrollHeight);
  });
  const onScroll = ({ currentTarget: log }: { currentTarget: HTMLElement }) => {
    following.current = log.scrollHeight - log.scrollTop - log.clientHeight < 30;
  };
  return (
    <pre id="log" ref={element} onScroll={onScroll}>
      {readable(shown.log)}
      <span class="muted">{shown.note ?? (shown.log ? "" : "No output yet.")}</span>
    </pre>
  );
}
