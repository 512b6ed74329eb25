import { useEffect, useState } from "preact/hooks";
import { call, hasEnded, type Summary } from "./api";
import { clock, count, describe } from "./format";

const refreshDelay = 2000;

export function JobList() {
  const [jobs, setJobs] = useState<Summary[]>();
  const [trouble, setTrouble] = useState("");
  useEffect(() => {
    let timer = 0;
    const refresh = async () => {
      try {
        setJobs((await call<{ jobs: Summary[] }>("jobs")).jobs);
        setTrouble("");
      } catch (error) {
        setTrouble(error instanceof TypeError ? "the server does not answer" : (error as Error).message);
      }
      timer = setTimeout(refresh, refreshDelay);
    };
    refresh();
    return () => clearTimeout(timer);
  }, []);
  const sorted = jobs?.toSorted(
    (a, b) => Number(hasEnded(a)) - Number(hasEnded(b)) || Date.parse(b.created) - Date.parse(a.created),
  );
  return (
    <>
      {trouble && (
        <p class="banner" role="alert">
          Not live: {trouble}. Trying again…
        </p>
      )}
      <main>
        <div class="toolbar">
          <span class="brand">Muster</span>
          <h1>Jobs</h1>
        </div>
        <section id="jobs">
          {sorted?.length === 0 ? (
            <p class="empty">
              No jobs yet. Start one with <code>muster master --job demo --workers 3</code>
            </p>
          ) : (
            <table>
              <thead>
                <tr>
                  {["Job", "State", "Workers", "So far", "Leader", "Created", "Latest trouble"].map((title) => (
                    <th key={title}>{title}</th>
                  ))}
                </tr>
              </thead>
              <tbody>
                {sorted?.map((job) => (
                  <JobRow key={job.job_uid} job={job} />
                ))}
              </tbody>
            </table>
          )}
        </section>
      </main>
    </>
  );
}

function JobRow({ job }: { job: Summary }) {
  const cause = job.broken_by ?? job.root_cause;
  return (
    <tr>
      <td>
        <a href={`?${new URLSearchParams({ job: job.job })}`}>{job.job}</a>
      </td>
      <td>
        <span class={`badge ${job.state}`}>{job.state}</span>
      </td>
      <td>{job.size.toLocaleString("en")}</td>
      <td>
        {job.tasks
          ? `${job.tasks.completed} of ${count(job.tasks.total, "task")}`
          : `${job.restarts} of ${count(job.max_restarts, "restart")}`}
      </td>
      <td>{job.leader?.address ?? (!hasEnded(job) && <span class="failed">none</span>)}</td>
      <td>{clock(job.created)}</td>
      <td>{job.message ?? (cause && describe(cause))}</td>
    </tr>
  );
}
