import { useEffect, useMemo, useState } from "preact/hooks";
import { hasEnded, isParked } from "./api";
import { Charts } from "./charts";
import { Events } from "./events";
import { Goodput } from "./goodput";
import { Heading } from "./heading";
import { Incidents } from "./incidents";
import type { Job } from "./live";
import { Panel } from "./panel";
import { Tasks } from "./tasks";
import { Timeline } from "./timeline";
import { useView } from "./view";
import { Workers } from "./workers";

/** The page of one run of a job. Stale means that its server or ZooKeeper does not answer. */
export function JobPage({ job, stale }: { job: Job; stale: boolean }) {
  const view = useView();
  const { summary } = job;
  const outdated = stale || Boolean(job.health.unled);
  useEffect(() => {
    document.title = `${summary.job}: ${outdated ? "not live" : job.labels.state} · Muster`;
  }, [summary.job, job.labels.state, outdated]);
  useEffect(() => {
    const onKeyDown = (event: KeyboardEvent) => {
      if (event.key === "Escape" && !document.querySelector("dialog"))
        view.set({ worker: undefined, attempt: undefined });
      if (event.key !== "/" || event.target instanceof HTMLInputElement) return;
      event.preventDefault();
      document.querySelector<HTMLElement>("[type=search]")?.focus();
    };
    addEventListener("keydown", onKeyDown);
    return () => removeEventListener("keydown", onKeyDown);
  }, [view]);

  const selected = view.get("worker") ? job.workers[Number(view.get("worker"))] : undefined;
  const select = (worker?: number) => view.set({ worker, attempt: undefined });
  const hasHadNoWorker = isParked(summary) && job.workers.every((w) => w.attempt === 0);
  return (
    <>
      <main class={outdated ? "stale" : ""}>
        <Heading job={job} outdated={outdated} select={select} />
        {summary.tasks && <Tasks job={job} tasks={summary.tasks} />}
        {!hasHadNoWorker && <Workers job={job} selected={selected?.worker} />}
        {hasHadNoWorker ? <Events job={job} /> : <History job={job} select={select} />}
      </main>
      {selected && (
        <Panel key={selected.worker} job={job} worker={selected} outdated={outdated} close={() => select()} />
      )}
    </>
  );
}

/** The part of the page that is made from events: incidents, timeline, charts and the list. */
function History({ job, select }: { job: Job; select: (worker?: number) => void }) {
  // The workers are painted first; all this is below them.
  const [ready, setReady] = useState(false);
  useEffect(() => setReady(true), []);
  const { events, milestones } = job;
  // Milestones reach further back than the events do.
  const story = useMemo(
    () => milestones.filter((e) => e.seq < (events[0]?.seq ?? 0)).concat(events),
    [events, milestones],
  );
  if (!ready) return null;
  const newest = Date.parse(events.at(-1)?.time ?? job.summary.created);
  // Nothing is drawn beyond the last moment at which a master was recording the job.
  const known = hasEnded(job.summary) ? newest : Math.max(job.recorded, newest);
  return (
    <>
      <div class="split even">
        <Incidents job={job} select={select} />
        <Timeline job={job} story={story} known={known} select={select} />
      </div>
      <Goodput health={job.health} />
      <Charts job={job} story={story} until={known} />
      <Events job={job} />
    </>
  );
}
