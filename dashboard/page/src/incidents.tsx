import { useState } from "preact/hooks";
import type { Incident } from "./api";
import { clock, count, figure, readable } from "./format";
import type { Job } from "./live";

const latestShown = 4;

interface Props {
  job: Job;
  select: (worker?: number) => void;
}

/** One entry for each root cause, with its knock-ons beneath it: the first, and the latest. */
export function Incidents({ job: { incidents, summary }, select }: Props) {
  const [all, showAll] = useState(false);
  const shown = all ? incidents : incidents.filter((_, i) => i === 0 || i >= incidents.length - latestShown);
  const total = incidents.at(-1)?.number ?? 0;
  return (
    <section id="failures">
      <h2>
        Failures <span class="muted">{total > 0 && count(total, "incident")}</span>
      </h2>
      {total === 0 && !summary.first_failure && <p class="empty">No worker has failed.</p>}
      {shown.map((incident) => (
        <Entry key={incident.number} incident={incident} select={select} />
      ))}
      {shown.length < incidents.length ? (
        <button type="button" class="link more" onClick={() => showAll(true)}>
          Show {figure(incidents.length - shown.length)} more
        </button>
      ) : (
        total > shown.length && <p class="more muted">The events have the other {figure(total - shown.length)}.</p>
      )}
    </section>
  );
}

function Entry({ incident, select }: { incident: Incident } & Pick<Props, "select">) {
  const { number, cause, title, output, evidence, stacks, knock_ons: knockOns = [] } = incident;
  return (
    <div class="incident">
      <details>
        <summary>
          <span class="muted">{clock(cause.time)}</span> <b>{readable(title)}</b>{" "}
          {number === 1 && <span class="badge failed">first failure</span>}
        </summary>
        <IncidentEvidence incident={incident} />
        {!output && !evidence && !stacks && <p class="muted">It has left no output.</p>}
        <button type="button" class="link" onClick={() => select(cause.worker)}>
          Open worker {cause.worker}
        </button>
      </details>
      {knockOns.length > 0 && (
        <div class="knock-ons muted">
          {count(incident.knock_on_count ?? 0, "knock-on")}
          <ul>
            {knockOns.map((line) => (
              <li key={line}>{line}</li>
            ))}
          </ul>
        </div>
      )}
    </div>
  );
}

/** What muster why prints below a root cause. */
export function IncidentEvidence({ incident: { output, evidence, stacks } }: { incident: Incident }) {
  return (
    <>
      {output && <pre>{readable(output)}</pre>}
      {evidence && <p>{evidence}</p>}
      {stacks && <pre>{stacks}</pre>}
    </>
  );
}
