import { useMemo } from "preact/hooks";
import { Choice, type Column, SearchBox } from "./columns";
import { figure, matcher, workload } from "./format";
import { Grid } from "./grid";
import type { Grouping } from "./layout";
import type { Job } from "./live";
import { byUrgency, type Look, lookOf, type ShownWorker, slowWorkers } from "./looks";
import { age, ProgressCell } from "./progress";
import { restartedShape, Shape, StateLabel } from "./shapes";
import { VirtualTable } from "./table";
import { useView } from "./view";

const groupings: Grouping[] = ["host", "role"];

/** What the legend counts, and filters by. A slow or a silent worker is a running one too. */
type Kind = Look | "restarted";
const kinds: Kind[] = [
  "running",
  "slow",
  "silent",
  "gone",
  "completed",
  "failed",
  "stopped",
  "left",
  "missing",
  "unused",
  "restarted",
];

function isOfKind(w: ShownWorker, kind: string): boolean {
  if (kind === "restarted") return w.attempt > 1;
  return w.look === kind || (kind === "running" && (w.look === "slow" || w.look === "silent"));
}

/** Returns a test for a search: a worker's number or PID, or words. */
function searchFor(search: string): (w: ShownWorker) => boolean {
  if (!search.trim()) return () => true;
  if (/^\d+$/.test(search.trim())) return (w) => w.worker === Number(search) || w.pid === Number(search);
  const matches = matcher(search);
  return (w) => matches(`${w.host} ${w.state} ${w.look} ${w.cause} ${w.role} ${w.tasks?.withheld ? "withheld" : ""}`);
}

/** The grid and the table of a job's workers, with their shared filters. */
export function Workers({ job, selected }: { job: Job; selected?: number }) {
  const view = useView();
  const search = view.get("q");
  const states = view.get("state");
  const awaited = job.summary.barriers?.[0]?.missing;
  // The summary is new in most frames, and this list seldom is.
  const slowList = JSON.stringify(slowWorkers(job.summary));
  const workers = useMemo(() => {
    const slow: number[] = JSON.parse(slowList);
    return job.workers.map((w) => ({ ...w, look: lookOf(w, slow) }));
  }, [job.workers, slowList]);
  const matching = useMemo(() => {
    const chosen = states.split(",").filter(Boolean);
    return workers
      .filter((w) => chosen.length === 0 || chosen.some((kind) => isOfKind(w, kind)))
      .filter(searchFor(search));
  }, [workers, search, states]);
  const troubleFirst = useMemo(() => {
    const late = new Set(awaited);
    const holdsUp = (w: ShownWorker) => late.has(w.worker) || w.tasks?.withheld;
    const place = (w: ShownWorker) => (w.rank < 0 ? byUrgency.length : holdsUp(w) ? -1 : byUrgency.indexOf(w.look));
    return matching.toSorted((a, b) => place(a) - place(b));
  }, [matching, awaited]);
  const select = (worker: number) => view.set({ worker, attempt: undefined });
  return (
    <div class="split">
      <section>
        <div class="toolbar">
          <Legend workers={workers} />
          <Choice
            id="group"
            param="group"
            label="Arrange workers"
            options={[["", "by number"], ...groupings.map((name): [string, string] => [name, `by ${name}`])]}
          />
        </div>
        <Grid
          workers={workers}
          matching={matching}
          awaited={awaited}
          grouping={groupings.find((name) => name === view.get("group")) ?? "number"}
          selected={selected}
          select={select}
        />
      </section>
      <section>
        <div class="toolbar">
          <SearchBox id="search" param="q" label="Number, host, state or cause" />
          <span id="matching" class="muted">
            {figure(matching.length)} of {figure(workers.length)}
          </span>
        </div>
        <VirtualTable
          id="workers"
          columns={columnsFor(job, awaited)}
          sortParam="sort"
          items={troubleFirst}
          rows={14}
          keyOf={(w) => w.worker}
          action={(w) => () => select(w.worker)}
          empty="No worker matches."
        />
      </section>
    </div>
  );
}

const firstColumns: Column<ShownWorker>[] = [
  { name: "worker", title: "Worker", cell: (w) => w.worker, value: (w) => w.worker },
  {
    name: "state",
    title: "State",
    cell: (w) => <StateLabel state={w.look} />,
    value: (w) => byUrgency.indexOf(w.look),
  },
  { name: "attempt", title: "Attempt", cell: (w) => w.attempt || "", value: (w) => w.attempt, optional: true },
  { name: "host", title: "Host", cell: (w) => w.host, value: (w) => w.host || undefined, optional: true },
];
const pidColumn: Column<ShownWorker> = { name: "pid", title: "PID", cell: (w) => w.pid || "", optional: true };

const causeOf = (w: ShownWorker) => w.cause || undefined;
const stepsOf = (w: ShownWorker) => w.progress?.step ?? w.tasks?.completed;
const ageOf = (w: ShownWorker) => (w.reported ? -w.reported : undefined);

/** Once workers report progress, the age of each report takes the place of the PID. */
function columnsFor({ workers, now }: Job, awaited: number[] = []): Column<ShownWorker>[] {
  const doing = (w: ShownWorker) =>
    w.cause ||
    (w.tasks && workload(w.tasks)) ||
    (awaited.includes(w.worker) && "waited for") ||
    (w.mark === "stopping" && "stopping") ||
    (w.progress && <ProgressCell progress={w.progress} />);
  const progress = { name: "progress", title: "Progress", cell: doing, value: stepsOf };
  if (workers.some((w) => w.reported)) {
    const cell = (w: ShownWorker) => (w.reported ? age(w.reported, now) : "");
    return [...firstColumns, progress, { name: "reported", title: "Reported", cell, value: ageOf }];
  }
  if (workers.some((w) => w.tasks)) return [...firstColumns, { ...progress, name: "tasks", title: "Tasks" }];
  if (workers.some((w) => w.progress)) return [...firstColumns, pidColumn, progress];
  return [...firstColumns, pidColumn, { name: "cause", title: "Cause", cell: doing, value: causeOf }];
}

/** Counts the workers of each kind, and is the filter by kind. */
function Legend({ workers }: { workers: ShownWorker[] }) {
  const view = useView();
  const chosen = view.get("state").split(",").filter(Boolean);
  const entries = useMemo(
    () => kinds.map((kind) => ({ kind, n: workers.filter((w) => isOfKind(w, kind)).length })),
    [workers],
  );
  const toggle = (kind: Kind) =>
    view.set({
      state: (chosen.includes(kind) ? chosen.filter((other) => other !== kind) : [...chosen, kind]).join(","),
    });
  return (
    <div id="legend" class="legend">
      {entries
        .filter(({ kind, n }) => n > 0 || chosen.includes(kind))
        .map(({ kind, n }) => (
          <button
            key={kind}
            type="button"
            name={kind}
            aria-pressed={chosen.includes(kind)}
            onClick={() => toggle(kind)}
          >
            {kind === "restarted" ? <Shape state="running" path={restartedShape} /> : <Shape state={kind} />}{" "}
            <b>{figure(n)}</b> {kind}
          </button>
        ))}
    </div>
  );
}
