import type { ComponentChildren } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { type Access, call, jobPath, type Summary } from "./api";

interface Props {
  id: string;
  job: string;
  access: Access;
  /** The button, the dialog's title, and the button that confirms. */
  labels: [string, string, string];
  /** Below the job's own path. */
  path: string;
  danger?: boolean;
  children: ComponentChildren;
}

function Action(props: Props) {
  const [open, setOpen] = useState(false);
  return (
    <>
      <button id={props.id} type="button" onClick={() => setOpen(true)}>
        {props.labels[0]}…
      </button>
      {open && <Confirmation {...props} closed={() => setOpen(false)} />}
    </>
  );
}

function Confirmation({ job, access, labels, path, danger, children, closed }: Props & { closed: () => void }) {
  const dialog = useRef<HTMLDialogElement>(null);
  const [token, setToken] = useState(access.token);
  const [problem, setProblem] = useState("");
  useEffect(() => dialog.current?.showModal(), []);
  const confirm = async (event: Event) => {
    event.preventDefault();
    try {
      // People paste the whole address as readily as the token in it.
      const bare = URL.parse(token.trim())?.searchParams.get("token") ?? token.trim();
      await call(`${jobPath(job)}/${path}`, { method: "POST", headers: { Authorization: `Bearer ${bare}` } });
      dialog.current?.close();
    } catch (error) {
      setProblem((error as Error).message);
    }
  };
  return (
    <dialog ref={dialog} aria-label={labels[1]} onClose={closed}>
      <form onSubmit={confirm}>
        <h1>{labels[1]}</h1>
        {children}
        {!access.token && (
          <label>
            This needs the token
            {access.job ? (
              <>
                , which <code>muster url --job {job}</code> prints
              </>
            ) : (
              " of this dashboard"
            )}
            .
            <input
              id="token"
              type="password"
              required
              autocomplete="off"
              value={token}
              onInput={(event) => setToken(event.currentTarget.value)}
            />
          </label>
        )}
        <p class="failed">{problem}</p>
        <div class="toolbar">
          <button type="button" class="last" onClick={() => dialog.current?.close()}>
            Leave it
          </button>
          <button id="confirm" type="submit" class={danger ? "danger" : "primary"}>
            {labels[2]}
          </button>
        </div>
      </form>
    </dialog>
  );
}

interface JobProps {
  summary: Summary;
  access: Access;
}

export function JobActions({ summary, access }: JobProps) {
  const { job } = summary;
  return (
    <span class="actions last">
      {summary.tasks ? (
        <TaskActions summary={summary} access={access} />
      ) : (
        <GroupActions summary={summary} access={access} />
      )}
      <Action
        id="cancel"
        job={job}
        access={access}
        path="cancel"
        danger
        labels={["Cancel job", `Cancel job ${job}?`, "Cancel the job"]}
      >
        <p>All its workers are stopped, and it cannot be resumed.</p>
      </Action>
    </span>
  );
}

function TaskActions({ summary, access }: JobProps) {
  const { job } = summary;
  return (
    <>
      {Boolean(summary.tasks?.failed) && (
        <Action
          id="retry"
          job={job}
          access={access}
          path="retry"
          labels={["Retry", `Retry the failed tasks of job ${job}?`, "Retry"]}
        >
          <p>Those that have completed do not run again.</p>
        </Action>
      )}
      {summary.state === "paused" ? (
        <Action
          key="resume"
          id="resume"
          job={job}
          access={access}
          path="resume"
          labels={["Resume", `Resume job ${job}?`, "Resume"]}
        >
          <p>Its tasks start again.</p>
        </Action>
      ) : (
        <Action
          key="pause"
          id="pause"
          job={job}
          access={access}
          path="pause"
          labels={["Pause", `Pause job ${job}?`, "Pause"]}
        >
          <p>No more tasks start. Those that run may end.</p>
        </Action>
      )}
    </>
  );
}

export function KillTask({ job, task, access }: { job: string; task: number; access: Access }) {
  return (
    <Action
      id={`kill-${task}`}
      job={job}
      access={access}
      path={`tasks/${task}/kill`}
      danger
      labels={["Kill", `Kill task ${task}?`, "Kill it"]}
    >
      <p>It is stopped and counts as failed.</p>
    </Action>
  );
}

function GroupActions({ summary, access }: JobProps) {
  const { job } = summary;
  const [size, setSize] = useState<string>();
  const wanted = size ?? String(summary.size);
  return (
    <>
      {summary.state === "running" && (
        <Action
          id="checkpoint"
          job={job}
          access={access}
          path="checkpoint"
          labels={["Checkpoint", `Ask job ${job} for a checkpoint?`, "Ask"]}
        >
          <p>Every worker that has a handler is asked to save.</p>
        </Action>
      )}
      <Action
        id="scale"
        job={job}
        access={access}
        path={`scale?${new URLSearchParams({ workers: wanted })}`}
        labels={["Scale", `Scale job ${job}?`, "Scale"]}
      >
        <p>Commands start again with their new ranks. To scale out, start the new workers afterwards.</p>
        <label>
          Workers{" "}
          <input
            id="size"
            type="number"
            required
            min={summary.min_size ?? 1}
            max={summary.max_size}
            value={wanted}
            onInput={(event) => setSize(event.currentTarget.value)}
          />
        </label>
      </Action>
    </>
  );
}

export function Drain({ job, worker, access }: { job: string; worker: number; access: Access }) {
  return (
    <Action
      id="drain"
      job={job}
      access={access}
      path={`workers/${worker}/drain`}
      danger
      labels={["Drain", `Drain worker ${worker}?`, "Drain it"]}
    >
      <p>
        It is stopped and leaves the job, which is no failure. A spare takes its number; without one, an elastic job
        shrinks and any other waits for a replacement.
      </p>
    </Action>
  );
}
