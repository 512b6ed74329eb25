import { useEffect, useMemo, useRef } from "preact/hooks";
import uPlot from "uplot";
import "uplot/dist/uPlot.min.css";
import type { JobEvent } from "./api";
import { clock } from "./format";
import { outages, series } from "./history";
import { usePalette, useWidth } from "./hooks";
import type { Job } from "./live";

/** How one series of a chart is drawn. Its colour names a variable of the style sheet. */
interface Line {
  label: string;
  colour: string;
  dash?: number[];
  bars?: boolean;
}

const height = 150;
const stateLines: Line[] = [
  { label: "running", colour: "accent" },
  { label: "completed", colour: "completed", dash: [2, 3] },
  { label: "down", colour: "failed", dash: [7, 3] },
];
const failureLines: Line[] = [{ label: "failures", colour: "failed", bars: true }];
/** The distances that the ticks of a count may have. */
const wholeSteps = [1, 2, 5]
  .flatMap((n) => [1, 10, 100, 1e3, 1e4, 1e5].map((scale) => n * scale))
  .sort((a, b) => a - b);

/** The charts of workers by state, and of their failures over time. */
export function Charts({ job, story, until }: { job: Job; story: JobEvent[]; until: number }) {
  const { times, running, completed, down } = useMemo(
    () => series(job.events, job.workers, until, outages(job.summary, job.events)),
    [job.summary, job.events, job.workers, until],
  );
  const long = useMemo(() => series(story, [], until, []), [story, until]);
  // A line that never leaves zero says nothing, and a red one would alarm.
  const hasCompleted = completed.some(Boolean);
  const hasDown = down.some(Boolean);
  const lines = useMemo(() => stateLines.filter((_, i) => [true, hasCompleted, hasDown][i]), [hasCompleted, hasDown]);
  const counts = [running, ...[completed, down].filter((line) => line.some(Boolean))];
  return (
    <div id="charts" class="split even">
      <Chart title="Workers by state" lines={lines} data={[times, ...counts]} />
      <Chart title="Worker failures over time" lines={failureLines} data={[long.times, long.failures]} />
    </div>
  );
}

/** One uPlot chart, which follows its box's width and the colour scheme. */
function Chart({ title, lines, data }: { title: string; lines: Line[]; data: uPlot.AlignedData }) {
  const box = useRef<HTMLDivElement>(null);
  const plot = useRef<uPlot | undefined>(undefined);
  const width = useWidth(box);
  const palette = usePalette();
  useEffect(() => {
    if (!box.current) return;
    const axis = {
      stroke: palette("muted"),
      font: "11px system-ui, sans-serif",
      ticks: { show: false },
      grid: { stroke: palette("line"), width: 1 },
    };
    const options: uPlot.Options = {
      width: box.current.clientWidth,
      height,
      cursor: { show: false },
      legend: { live: false },
      scales: { y: { range: (_, __, max) => [0, Math.max(max, 1) * 1.08] } },
      axes: [
        { ...axis, size: 26, space: 110, values: (_, ticks) => ticks.map((seconds) => clock(seconds * 1000)) },
        { ...axis, size: 50, space: 24, incrs: wholeSteps },
      ],
      series: [
        {},
        ...lines.map(({ label, colour, dash, bars }) => ({
          label,
          dash,
          width: bars ? 0 : 2,
          stroke: palette(colour),
          fill: bars ? palette(colour) : undefined,
          points: { show: false },
          paths: bars ? uPlot.paths.bars?.({ size: [0.9], align: 1 }) : uPlot.paths.stepped?.({ align: 1 }),
        })),
      ],
    };
    const made = new uPlot(options, [[]], box.current);
    plot.current = made;
    return () => made.destroy();
  }, [palette, lines]);
  useEffect(() => plot.current?.setSize({ width, height }), [width]);
  useEffect(() => plot.current?.setData(data));
  return (
    <section>
      <h2>{title}</h2>
      <div ref={box} class="chart" />
    </section>
  );
}
