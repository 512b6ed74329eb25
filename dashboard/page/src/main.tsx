import { render } from "preact";
import { useMemo } from "preact/hooks";
import { type Access, call, isRefusal } from "./api";
import { JobPage } from "./job";
import { jobSubject, listingSubject } from "./live";
import { Overview } from "./overview";
import { Connected } from "./session";
import { Locked } from "./token";
import { useUrlView, ViewContext } from "./view";
import "./style.css";

/** Shows the job that the URL or the server names, or else all jobs. */
function App({ access }: { access: Access }) {
  const view = useUrlView();
  const id = view.get("job") || access.job;
  const subject = useMemo(() => jobSubject(id), [id]);
  return (
    <ViewContext.Provider value={view}>
      {id ? (
        <Connected key={id} subject={subject} access={access}>
          {/* A new run under the same ID keeps nothing of the old one. */}
          {(job, stale) => <JobPage key={job.summary.job_uid} job={job} stale={stale} />}
        </Connected>
      ) : (
        <Connected subject={listingSubject} access={access}>
          {(listing, stale) => <Overview listing={listing} stale={stale} />}
        </Connected>
      )}
    </ViewContext.Provider>
  );
}

const root = document.body.appendChild(document.createElement("div"));

// The server leaves only a wrong token in the address, where a reload would send it in place of one that is typed.
const address = new URL(location.href);
const refusedQuery = address.searchParams.has("token") ? location.search : "";
address.searchParams.delete("token");
if (refusedQuery) history.replaceState(null, "", address);

function show(access: Access): void {
  render(<App access={access} />, root);
}

/** Asks what this viewer may do, until the server answers, and then shows the page. */
function start(): void {
  call<Access>(`access${refusedQuery}`).then(show, (error: Error) => {
    if (isRefusal(error, 401)) return render(<Locked advice={error.message} unlocked={show} />, root);
    render(
      <p class="banner" role="alert">
        Not live: {error.message}. Trying again…
      </p>,
      root,
    );
    setTimeout(start, 1000);
  });
}

start();
