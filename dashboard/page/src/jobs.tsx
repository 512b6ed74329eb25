import { Command } from "./advice";
import { hasEnded, isParked, type ListedJob } from "./api";
import { Choice, type Column, optionsAmong, SearchBox } from "./columns";
import { clock, commandLine, count, figure, matcher, resources, span } from "./format";
import { Table } from "./table";
import { useView } from "./view";

const isQueued = (job: ListedJob) => job.state === "queued";
/** A job has no place in the queue while it waits for other jobs to end. */
const position = (job: ListedJob) => job.placement?.position;
const commandOf = (job: ListedJob) => commandLine(job.placement?.command);

export function JobLink({ id }: { id: string }) {
  return <a href={`?${new URLSearchParams({ job: id })}`}>{id}</a>;
}

type JobColumn = Column<ListedJob>;

/** A column of a time, which a job may not have yet. */
function timeColumn(name: string, title: string, timeOf: (job: ListedJob) => string | undefined): JobColumn {
  const value = (job: ListedJob) => Date.parse(timeOf(job) ?? "") || undefined;
  return { name, title, value, cell: (job) => (value(job) ? clock(value(job) ?? 0) : ""), optional: true };
}

const idColumn: JobColumn = {
  name: "job",
  title: "Job",
  cell: (job) => <JobLink id={job.job} />,
  value: (job) => job.job,
};
const sharedColumns: JobColumn[] = [
  { name: "owner", title: "Owner", cell: (job) => job.owner, value: (job) => job.owner, optional: true },
  { name: "command", title: "Command", cell: commandOf, value: (job) => commandOf(job) || undefined, optional: true },
];

const queueColumns: JobColumn[] = [
  { name: "place", title: "Place", cell: position, value: position },
  idColumn,
  {
    name: "priority",
    title: "Priority",
    cell: (job) => job.placement?.priority,
    value: (job) => job.placement?.priority,
    optional: true,
  },
  {
    name: "size",
    title: "Size",
    cell: (job) => (job.tasks ? count(job.tasks.waiting, "task") : job.labels.size),
    value: (job) => job.size,
  },
  { name: "needs", title: "Each needs", cell: (job) => resources(job.placement?.resources), optional: true },
  ...sharedColumns,
  timeColumn("created", "Submitted", (job) => job.created),
  { name: "why", title: "Why it waits", cell: (job) => job.placement?.waiting },
];

function soFar(job: ListedJob): string {
  if (job.tasks) return `${figure(job.tasks.completed)} of ${count(job.tasks.total, "task")}`;
  return `${job.restarts} of ${count(job.max_restarts, "restart")}`;
}

/** The latest trouble, or else what keeps a job from going on. Silent holds the addresses that do not answer. */
function troubleOf(job: ListedJob, silent: string[]) {
  if (hasEnded(job) || isParked(job)) return job.labels.trouble;
  if (!job.leader) return <span class="failed">Nobody leads it</span>;
  if (silent.includes(job.leader.address)) return <span class="failed">Its leader does not answer</span>;
  return job.labels.trouble;
}

function jobColumns(silent: string[]): JobColumn[] {
  return [
    idColumn,
    {
      name: "state",
      title: "State",
      cell: ({ labels }) => <span class={`badge ${labels.state}`}>{labels.state}</span>,
      value: (job) => job.labels.state,
    },
    { name: "size", title: "Size", cell: (job) => job.labels.size, value: (job) => job.size, optional: true },
    { name: "far", title: "So far", cell: soFar, optional: true },
    ...sharedColumns,
    timeColumn("created", "Created", (job) => job.created),
    timeColumn("ended", "Ended", (job) => job.ended),
    {
      name: "duration",
      title: "Duration",
      cell: (job) => (job.running_seconds ? span(job.running_seconds) : ""),
      value: (job) => job.running_seconds,
    },
    { name: "why", title: "Latest trouble", cell: (job) => troubleOf(job, silent) },
  ];
}

interface Props {
  jobs: ListedJob[];
  inCluster: boolean;
  silent?: string[];
}

/** The queue in order, and then the other jobs: the active ones first, and then the newest. One search narrows both. */
export function Jobs({ jobs, inCluster, silent = [] }: Props) {
  const view = useView();
  if (jobs.length === 0) {
    return (
      <section id="jobs">
        <p class="empty">
          No jobs yet. Start one with{" "}
          <Command words={inCluster ? "submit -n 2 -- hostname" : "master --job demo --workers 3"} />
        </p>
      </section>
    );
  }
  const matches = matcher(view.get("q"));
  const state = view.get("state");
  const found = jobs
    .filter(({ labels }) => !state || labels.state === state)
    .filter((job) => matches([job.job, job.labels.state, job.owner, commandOf(job), job.labels.trouble].join(" ")));
  const line = found.filter(isQueued).sort((a, b) => (position(a) ?? jobs.length) - (position(b) ?? jobs.length));
  const others = found
    .filter((job) => !isQueued(job))
    .sort((a, b) => Number(hasEnded(a)) - Number(hasEnded(b)) || Date.parse(b.created) - Date.parse(a.created));
  // Only submitted jobs have a command.
  const columns = jobColumns(silent).filter(({ name }) => inCluster || name !== "command");
  return (
    <>
      <div class="toolbar">
        <SearchBox id="search" param="q" label="Job, owner, command or trouble" />
        <Choice
          id="states"
          param="state"
          label="State"
          options={optionsAmong(
            "all states",
            jobs.map((job) => job.labels.state),
          )}
        />
        <span id="matching" class="muted">
          {figure(found.length)} of {count(jobs.length, "job")}
        </span>
      </div>
      {line.length > 0 && (
        <section id="queue" class="listing">
          <h2>
            Queue <span class="muted">{count(line.length, "job")}</span>
          </h2>
          <Table columns={queueColumns} sortParam="queue" items={line} keyOf={(job) => job.job_uid} />
        </section>
      )}
      {(others.length > 0 || line.length === 0) && (
        <section id="jobs" class="listing">
          {inCluster && <h2>Jobs</h2>}
          <Table columns={columns} sortParam="sort" items={others} keyOf={(job) => job.job_uid} />
          {others.length === 0 && <p class="empty">No job matches.</p>}
        </section>
      )}
    </>
  );
}
