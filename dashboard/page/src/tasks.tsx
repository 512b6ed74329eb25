import { useState } from "preact/hooks";
import { KillTask } from "./actions";
import { hasEnded, jobPath, type Summary, type Task, type TaskPage, type TaskSummary } from "./api";
import { Choice, type Column, SearchBox } from "./columns";
import { useFetched } from "./fetched";
import { bytes, count, figure, matcher, preciseSpan, readable } from "./format";
import type { Job } from "./live";
import { useSession } from "./session";
import { Table } from "./table";
import { useView } from "./view";

const tasksShown = 50;
const tabs = ["failed", "running", "waiting", "completed", "all"] as const;
type Tab = (typeof tabs)[number];

const orders: [string, string][] = [
  ["", "by number"],
  ["-number", "last first"],
  ["input", "by input"],
  ["-seconds", "slowest first"],
  ["seconds", "quickest first"],
];

const nameColumns: Column<TaskSummary["names"][number]>[] = [
  { name: "name", title: "Name", cell: (n) => n.name, value: (n) => n.name },
  { name: "total", title: "Total", cell: (n) => figure(n.total), value: (n) => n.total },
  {
    name: "completed",
    title: "Completed",
    cell: (n) => figure(n.completed),
    value: (n) => n.completed,
    optional: true,
  },
  { name: "failures", title: "Failed", cell: (n) => figure(n.failed), value: (n) => n.failed },
  {
    name: "mean",
    title: "Mean",
    cell: (n) => (n.completed > 0 ? preciseSpan(n.mean_seconds) : ""),
    value: (n) => (n.completed > 0 ? n.mean_seconds : undefined),
  },
];

/** The tasks of one state or of a search, and the counts for each name. */
export function Tasks({ job, tasks }: { job: Job; tasks: TaskSummary }) {
  const view = useView();
  const { online } = useSession();
  const search = view.get("task");
  const tab = tabs.find((name) => name === view.get("tasks")) ?? (search ? "all" : "failed");
  const skip = Number(view.get("skip")) || 0;
  const query = new URLSearchParams({
    state: tab === "all" ? "" : tab,
    q: search,
    sort: view.get("order"),
    skip: String(skip),
    limit: String(tasksShown),
  });
  const version = [tasks.waiting, tasks.running, tasks.completed, tasks.failed, job.summary.seq].join();
  const { value, trouble } = useFetched<TaskPage>(`${jobPath(job.summary.job)}/tasks?${query}`, version);
  const isLeftOver = !online && hasEnded(job.summary) && tab === "failed" && (skip === 0 || !value);
  const page = isLeftOver ? leftOver(job, search) : value;
  // A page has the counts of its own moment, so that a tab agrees with its list.
  const counts = online ? value?.counts : undefined;
  const countOf = (name: Tab) => (name === "all" ? tasks.total : (counts?.[name] ?? tasks[name]));
  return (
    <div class="split">
      <section id="tasks">
        <div class="toolbar">
          <h2>Tasks</h2>
          <div class="legend">
            {tabs.map((name) => (
              <button
                key={name}
                type="button"
                name={name}
                aria-pressed={name === tab}
                onClick={() => view.set({ tasks: name, skip: undefined })}
              >
                <b>{figure(countOf(name))}</b> {name}
              </button>
            ))}
          </div>
        </div>
        <div class="toolbar">
          <SearchBox id="task" param="task" also={{ skip: undefined }} label="Number, or words of the input" />
          <Choice id="order" param="order" also={{ skip: undefined }} label="Order of tasks" options={orders} />
        </div>
        {trouble && <p class="failed">The list may be out of date: {trouble}.</p>}
        <div class="scroller tasks">
          {page?.tasks.map((task, i) => (
            <Entry
              key={task.task}
              summary={job.summary}
              task={task}
              open={i === 0 && tab === "failed"}
              showsState={tab === "all"}
            />
          ))}
        </div>
        {page?.tasks.length === 0 && <p class="empty">{whyNone(tab, Boolean(search) || skip > 0)}</p>}
        {!page && !trouble && (
          <p class="empty">{online ? "Reading the tasks…" : "These cannot be read without the server."}</p>
        )}
        {isLeftOver && job.failedTasks.length < tasks.failed && (
          <p class="more muted">This page has only the first {job.failedTasks.length}.</p>
        )}
        {online && (skip > 0 || page?.more) && (
          <div class="toolbar more">
            <button
              id="previous"
              type="button"
              disabled={skip === 0}
              onClick={() => view.set({ skip: Math.max(skip - tasksShown, 0) || undefined })}
            >
              Previous
            </button>
            <button
              id="following"
              type="button"
              disabled={!page?.more}
              onClick={() => view.set({ skip: skip + (page?.tasks.length ?? 0) })}
            >
              Next
            </button>
          </div>
        )}
      </section>
      <section id="names">
        <Table columns={nameColumns} sortParam="names" items={tasks.names} keyOf={(n) => n.name} />
      </section>
    </div>
  );
}

/** Searches the failed tasks that came with the job's end. */
function leftOver(job: Job, search: string): TaskPage {
  const matches = matcher(search);
  return {
    tasks: job.failedTasks.filter((task) => matches(task.input) || String(task.task) === search.trim()),
    more: false,
  };
}

function whyNone(tab: Tab, narrowed: boolean): string {
  if (narrowed) return "No task matches.";
  return {
    all: "There are no tasks.",
    failed: "No task has failed.",
    completed: "No task has completed.",
    running: "No task is running.",
    waiting: "No task is waiting.",
  }[tab];
}

interface EntryProps {
  summary: Summary;
  task: Task;
  open: boolean;
  showsState: boolean;
}

function Entry({ summary, task, open, showsState }: EntryProps) {
  const facts = [
    task.worker !== null && `Attempt ${task.attempt} on worker ${task.worker}${task.host ? ` on ${task.host}` : ""}`,
    task.cpu_seconds && `${preciseSpan(task.cpu_seconds)} of CPU`,
    task.peak_memory_bytes && `${bytes(task.peak_memory_bytes)} at most`,
  ];
  const canBeKilled = (task.state === "running" || task.state === "waiting") && !hasEnded(summary);
  const written = (n?: number) => (n ? ` of ${count(n, "byte")}` : "");
  const hasAllStderr = (task.stderr_bytes ?? 0) <= new Blob([task.stderr_tail ?? ""]).size;
  return (
    <details open={open}>
      <summary>
        <b>Task {task.task}</b>{" "}
        <code>{task.input.length > 200 ? `${task.input.slice(0, 200)}…` : task.input || task.name}</code>{" "}
        <span class="failed">{task.message ?? task.cause}</span>{" "}
        <span class="muted">
          {[showsState && task.state, task.seconds && preciseSpan(task.seconds)].filter(Boolean).join(" · ")}
        </span>
      </summary>
      <p class="muted">
        {facts.filter(Boolean).join(" · ")} {canBeKilled && <KillTask job={summary.job} task={task.task} />}
      </p>
      <Output
        title={hasAllStderr ? "stderr" : `The end of stderr${written(task.stderr_bytes)}`}
        text={task.stderr_tail}
      />
      <Output
        title={task.truncated ? `The start of stdout${written(task.stdout_bytes)}` : "stdout"}
        text={task.output}
      />
      {task.truncated && !task.output && <p class="muted">Its stdout is not stored.</p>}
      {(task.truncated || !task.output) && <Output title="The end of stdout" text={task.stdout_tail} />}
    </details>
  );
}

const charactersShown = 4096;

/** One stream of a task. Of a long one it shows the end, and the rest on request. */
function Output({ title, text }: { title: string; text?: string }) {
  const [whole, showWhole] = useState(false);
  if (!text) return null;
  const hidden = whole ? 0 : Math.max(text.length - charactersShown, 0);
  return (
    <>
      <p class="muted stream">
        {title}{" "}
        {hidden > 0 && (
          <button type="button" class="link" onClick={() => showWhole(true)}>
            Show the {count(hidden, "character")} before this
          </button>
        )}
      </p>
      <pre class="ending">
        <span>{readable(text.slice(hidden))}</span>
      </pre>
    </>
  );
}
