import type { Look } from "./looks";

/** Each look has its own shape, in a 10 by 10 box, so that none depends on colour. */
export const shapes: Record<Look, string> = {
  running: "M2 0H8Q10 0 10 2V8Q10 10 8 10H2Q0 10 0 8V2Q0 0 2 0Z",
  completed: "M5 0A5 5 0 1 0 5 10A5 5 0 1 0 5 0Z",
  failed: "M2 0L5 3L8 0L10 2L7 5L10 8L8 10L5 7L2 10L0 8L3 5L0 2Z",
  stopped: "M0 3.5H10V6.5H0Z",
  left: "M10 0V10L0 5Z",
  missing: "M0 0H10V10H0ZM1.4 1.4V8.6H8.6V1.4Z",
  slow: "M5 0L10 10H0Z",
  silent: "M5 0L10 5L5 10L0 5Z",
  gone: "M5 0A5 5 0 1 0 5 10A5 5 0 1 0 5 0ZM5 1.6A3.4 3.4 0 1 0 5 8.4A3.4 3.4 0 1 0 5 1.6Z",
  unused: "M3.5 3.5H6.5V6.5H3.5Z",
};

/** A running worker that has restarted has a hole. */
export const restartedShape = `${shapes.running}M5 2.8A2.2 2.2 0 1 0 5 7.2A2.2 2.2 0 1 0 5 2.8Z`;

/** The icon of a worker's state. */
export function Shape({ state, path }: { state: Look; path?: string }) {
  return (
    <svg class={`shape ${state}`} viewBox="0 0 10 10" aria-hidden="true">
      <path d={path ?? shapes[state]} fill="currentColor" fill-rule="evenodd" />
    </svg>
  );
}

/** A worker's state, as its icon and its name. */
export function StateLabel({ state }: { state: Look }) {
  return (
    <span class="state">
      <Shape state={state} /> {state}
    </span>
  );
}
