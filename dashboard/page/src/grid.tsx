import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { type Palette, usePalette, useWidth } from "./hooks";
import { type Grouping, type Layout, layOut, nearest } from "./layout";
import { needsAttention, type ShownWorker } from "./looks";
import { restartedShape, shapes } from "./shapes";

interface Props {
  workers: ShownWorker[];
  /** The workers that match the filters. The rest are dimmed. */
  matching: ShownWorker[];
  /** The workers that a barrier waits for. */
  awaited?: number[];
  grouping: Grouping;
  selected?: number;
  select: (worker: number) => void;
}

const arrows: Record<string, [number, number]> = {
  ArrowLeft: [-1, 0],
  ArrowRight: [1, 0],
  ArrowUp: [0, -1],
  ArrowDown: [0, 1],
};

/** All workers as cells on a canvas, which stays quick with tens of thousands. */
export function Grid({ workers, matching, awaited, grouping, selected, select }: Props) {
  const box = useRef<HTMLDivElement>(null);
  const canvas = useRef<HTMLCanvasElement>(null);
  const width = useWidth(box);
  const palette = usePalette();
  const layout = useMemo(() => layOut(workers, grouping, width), [workers, grouping, width]);
  const [pointed, point] = useState<number>();
  useLayoutEffect(() => {
    if (canvas.current && width > 0) draw(canvas.current, width, layout, workers, matching, palette);
  }, [width, layout, workers, matching, palette]);

  const under = (event: MouseEvent) => nearest(layout, event.offsetX, event.offsetY, layout.pitch * 0.75);
  const onKeyDown = (event: KeyboardEvent) => {
    const from = pointed ?? selected;
    const [right, down] = arrows[event.key] ?? [];
    if (event.key === "Enter" && from !== undefined) select(from);
    if (right === undefined || down === undefined) return;
    event.preventDefault();
    const centre = (edges: Float32Array) => (edges[from ?? 0] ?? 0) + layout.size / 2;
    const ahead = (dx: number, dy: number) => dx * right + dy * down > Math.abs(dx * down + dy * right);
    point(from === undefined ? 0 : (nearest(layout, centre(layout.x), centre(layout.y), Infinity, ahead) ?? from));
  };
  const ring = (worker: number | undefined, kind: string) =>
    worker !== undefined &&
    worker < workers.length && (
      <span
        key={`${kind} ${worker}`}
        class={`ring ${kind}`}
        style={{
          left: `${layout.x[worker]}px`,
          top: `${layout.y[worker]}px`,
          width: `${layout.size}px`,
          height: `${layout.size}px`,
        }}
      />
    );
  const w = workers[pointed ?? -1];
  return (
    <div ref={box} class="grid">
      <canvas
        id="grid"
        ref={canvas}
        tabIndex={0}
        aria-label="All workers. Arrow keys move, and Enter opens one. The table has the same workers."
        onMouseMove={(event) => point(under(event))}
        onMouseLeave={() => point(undefined)}
        onClick={(event) => {
          const worker = under(event);
          if (worker !== undefined) select(worker);
        }}
        onKeyDown={onKeyDown}
      />
      {awaited?.map((worker) => ring(worker, "awaited"))}
      {ring(selected, "selected")}
      {ring(pointed, "pointed")}
      <p class="caption" aria-live="polite">
        {w
          ? `Worker ${w.worker}: ${w.look}${w.cause ? ` (${w.cause})` : ""}${w.attempt ? `, attempt ${w.attempt} on ${w.host}` : ""}`
          : "Choose a worker to see its attempts and its log."}
      </p>
    </div>
  );
}

/** Paints the whole grid: the cells, the enlarged workers in trouble, and the names of the groups. */
function draw(
  canvas: HTMLCanvasElement,
  width: number,
  layout: Layout,
  workers: ShownWorker[],
  matching: ShownWorker[],
  palette: Palette,
): void {
  const scale = devicePixelRatio;
  const { size } = layout;
  Object.assign(canvas, { width: width * scale, height: layout.height * scale });
  Object.assign(canvas.style, { width: `${width}px`, height: `${layout.height}px` });
  const context = canvas.getContext("2d");
  if (!context) return;
  context.scale(scale, scale);

  const paths = new Map([...Object.values(shapes), restartedShape].map((path) => [path, new Path2D(path)]));
  const colours = new Map(Object.keys(shapes).map((state) => [state, palette(state)]));
  const numbered = size >= 30;
  const paint = (w: ShownWorker) => {
    const [x, y] = [layout.x[w.worker] ?? 0, layout.y[w.worker] ?? 0];
    const restarted = w.look === "running" && w.attempt > 1;
    context.fillStyle = colours.get(w.look) ?? "";
    // At this size the plain square is all that its shape could show, and far quicker to draw.
    if (w.look === "running" && !restarted && size < 8) return context.fillRect(x, y, size, size);
    const inner = numbered ? size * 0.62 : size;
    context.setTransform((scale * inner) / 10, 0, 0, (scale * inner) / 10, scale * (x + (size - inner) / 2), scale * y);
    context.fill(paths.get(restarted ? restartedShape : shapes[w.look]) ?? new Path2D(), "evenodd");
    context.setTransform(scale, 0, 0, scale, 0, 0);
    if (!numbered) return;
    context.fillStyle = muted;
    context.fillText(String(w.worker), x + size / 2, y + size - 1);
  };
  const muted = palette("muted");
  context.font = `${size >= 44 ? 13 : 10}px system-ui, sans-serif`;
  context.textAlign = "center";
  const bright = matching.filter((w) => w.rank >= 0);
  if (bright.length < workers.length) {
    context.globalAlpha = matching.length < workers.length ? 0.15 : 0.35;
    workers.forEach(paint);
    context.globalAlpha = 1;
  }
  bright.forEach(paint);

  // A few workers in trouble among thousands of small cells are drawn larger than their place, on a blank disc.
  const troubled = bright.filter(needsAttention);
  const centre = (w: ShownWorker): [number, number] => [
    (layout.x[w.worker] ?? 0) + size / 2,
    (layout.y[w.worker] ?? 0) + size / 2,
  ];
  const overlap = (a: ShownWorker, b: ShownWorker) =>
    Math.hypot(centre(a)[0] - centre(b)[0], centre(a)[1] - centre(b)[1]) < 10;
  const enlarged: ShownWorker[] = [];
  for (const w of size < 8 && troubled.length <= 100 ? troubled : []) {
    if (!enlarged.some((other) => overlap(w, other))) enlarged.push(w);
  }
  context.fillStyle = palette("card");
  for (const w of enlarged) {
    context.beginPath();
    context.arc(...centre(w), 10, 0, 2 * Math.PI);
    context.fill();
  }
  for (const w of enlarged) {
    const [x, y] = centre(w);
    context.setTransform(scale, 0, 0, scale, scale * (x - 5), scale * (y - 5));
    context.fillStyle = colours.get(w.look) ?? "";
    context.fill(new Path2D(shapes[w.look]), "evenodd");
  }
  context.setTransform(scale, 0, 0, scale, 0, 0);

  context.fillStyle = muted;
  context.font = "11px system-ui, sans-serif";
  context.textAlign = "left";
  for (const label of layout.labels) {
    const room = Math.floor(label.width / 6);
    context.fillText(label.text.length > room ? `…${label.text.slice(1 - room)}` : label.text, label.x, label.y + 11);
  }
}
