import { useRef, useState } from "preact/hooks";
import { type Access, call, jobPath } from "./api";

export function Cancel({ job, access }: { job: string; access: Access }) {
  const dialog = useRef<HTMLDialogElement>(null);
  const [token, setToken] = useState(access.token);
  const [problem, setProblem] = useState("");
  const confirm = async (event: Event) => {
    event.preventDefault();
    try {
      // People paste the whole address as readily as the token in it.
      const bare = URL.parse(token.trim())?.searchParams.get("token") ?? token.trim();
      await call(`${jobPath(job)}/cancel`, { method: "POST", headers: { Authorization: `Bearer ${bare}` } });
      dialog.current?.close();
    } catch (error) {
      setProblem((error as Error).message);
    }
  };
  return (
    <>
      <button id="cancel" type="button" class="last" onClick={() => dialog.current?.showModal()}>
        Cancel job…
      </button>
      <dialog ref={dialog} aria-label={`Cancel job ${job}`}>
        <form onSubmit={confirm}>
          <h1>Cancel job {job}?</h1>
          <p>All its workers are stopped, and it cannot be resumed.</p>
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
              Keep it running
            </button>
            <button id="confirm" type="submit" class="danger">
              Cancel the job
            </button>
          </div>
        </form>
      </dialog>
    </>
  );
}
