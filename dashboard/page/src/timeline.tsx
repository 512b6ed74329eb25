import { useMemo } from "preact/hooks";
import { hasEnded, type JobEvent } from "./api";
import { clock } from "./format";
import { lanes, outages } from "./history";
import type { Job } from "./live";

interface Props {
  job: Job;
  story: JobEvent[];
  /** The last moment at which a master is known to have led, in milliseconds. */
  known: number;
  select: (worker?: number) => void;
}

/** Epochs, generations and the attempts of some workers, as bars over time. */
export function Timeline({ job, story, known, select }: Props) {
  const past = useMemo(() => outages(job.summary, story), [job.summary, story]);
  const all = useMemo(() => lanes(job.summary, story, job.workers, past), [job.summary, story, job.workers, past]);
  const until = hasEnded(job.summary) ? known : Math.max(job.now, known);
  const gaps = job.health.unled ? [...past, { from: known, to: until }] : past;
  const from = Date.parse(story[0]?.time ?? job.summary.created);
  const share = (span: number) => (100 * span) / Math.max(until - from, 1);
  return (
    <section id="timeline">
      <h2>
        Timeline{" "}
        <span class="muted">
          {job.incidents.length > 0 &&
            all.filter((lane) => lane.worker !== undefined).length < job.workers.length &&
            "with the attempts of the workers that failed most"}
        </span>
      </h2>
      {all.map((lane) => (
        <div key={lane.name} class="lane">
          {lane.worker === undefined ? (
            <span class="muted">{lane.name}</span>
          ) : (
            <button type="button" class="link" onClick={() => select(lane.worker)}>
              {lane.name}
            </button>
          )}
          <div class={lane.worker === undefined ? "track terms" : "track"}>
            {lane.spans.map((span) => {
              const width = share((span.to ?? known) - span.from);
              const title = `${lane.worker === undefined ? lane.name : "Attempt"} ${span.label}: ${clock(span.from)} to ${span.to ? clock(span.to) : "now"} ${span.end ?? ""}`;
              return (
                <span
                  key={span.label}
                  class={`span ends-${span.end || "open"}`}
                  title={title}
                  style={{ left: `${share(span.from - from)}%`, width: `${width}%` }}
                >
                  {width > 2.5 && span.label}
                </span>
              );
            })}
            {gaps.map((gap) => (
              <span
                key={`gap ${gap.from}`}
                class="span gap"
                title={`No master from ${clock(gap.from)} to ${clock(gap.to)}`}
                style={{ left: `${share(gap.from - from)}%`, width: `${share(gap.to - gap.from)}%` }}
              >
                {lane === all[0] && share(gap.to - gap.from) > 14 && "no master"}
              </span>
            ))}
          </div>
        </div>
      ))}
      <div class="lane muted">
        <span />
        <div class="ends">
          <span>{clock(from)}</span>
          <span>{clock(until)}</span>
        </div>
      </div>
    </section>
  );
}
