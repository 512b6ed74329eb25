import { useMemo } from "preact/hooks";
import { jobPath, type ShownEvent } from "./api";
import { Choice, type Column, optionsAmong, SearchBox } from "./columns";
import { Download } from "./download";
import { clock, figure, matcher } from "./format";
import { useNarrow } from "./hooks";
import type { Job } from "./live";
import { VirtualTable } from "./table";
import { useView } from "./view";

function Type({ event: { type } }: { event: ShownEvent }) {
  return <span class={/_failed$|^root_cause$/.test(type) ? "failed" : ""}>{type}</span>;
}

const timeColumn: Column<ShownEvent> = { name: "time", title: "Time", cell: (e) => clock(e.time), value: (e) => e.seq };
const wideColumns: Column<ShownEvent>[] = [
  { name: "seq", title: "No.", cell: (e) => e.seq, value: (e) => e.seq },
  timeColumn,
  { name: "type", title: "Type", cell: (e) => <Type event={e} />, value: (e) => e.type },
  { name: "what", title: "What", cell: (e) => e.text },
];
/** On a phone, a row has several lines. */
const narrowColumns: Column<ShownEvent>[] = [
  timeColumn,
  {
    name: "type",
    title: "What",
    value: (e) => e.type,
    cell: (e) => (
      <>
        <Type event={e} /> {e.text}
      </>
    ),
  },
];

/** The job's latest events, newest first, with a search and a filter by type. The export obeys both. */
export function Events({ job }: { job: Job }) {
  const view = useView();
  const narrow = useNarrow();
  const type = view.get("type");
  const search = view.get("find");
  const types = useMemo(
    () =>
      optionsAmong(
        "all types",
        job.events.map((e) => e.type),
      ),
    [job.events],
  );
  const shown = useMemo(() => {
    // The server's export looks in the same places.
    const matches = matcher(search);
    const found = (e: ShownEvent) => !search || matches(`${e.type} ${e.text} ${e.cause ?? ""} ${e.stderr_tail ?? ""}`);
    return job.events.filter((e) => (!type || e.type === type) && found(e)).reverse();
  }, [job.events, type, search]);
  const oldest = job.events[0]?.seq ?? 1;
  const id = job.summary.job;
  return (
    <section>
      <div class="toolbar">
        <h2>
          Events <span class="muted">{oldest > 1 && `from number ${figure(oldest)}`}</span>
        </h2>
        <SearchBox id="find" param="find" label="Search events" />
        <Choice id="type" param="type" label="Type of event" options={types} />
        <Download
          id="export"
          path={`${jobPath(id)}/events.jsonl?${new URLSearchParams({ type, q: search })}`}
          name={`${id}-events.jsonl`}
          held={() =>
            shown
              .map(({ text: _, ...event }) => `${JSON.stringify(event)}\n`)
              .reverse()
              .join("")
          }
        >
          Export JSON Lines
        </Download>
      </div>
      <VirtualTable
        id="events"
        columns={narrow ? narrowColumns : wideColumns}
        sortParam="events"
        items={shown}
        rows={narrow ? 6 : 12}
        rowHeight={narrow ? 82 : undefined}
        keyOf={(e) => e.seq}
        action={(e) => (e.worker === undefined ? undefined : () => view.set({ worker: e.worker, attempt: undefined }))}
        empty={job.events.length > 0 ? "No event matches." : "Nothing has happened yet."}
      />
    </section>
  );
}
