import type { Resources, WorkerTasks } from "./api";

const timeOfDay = new Intl.DateTimeFormat([], { timeStyle: "medium", hourCycle: "h23" });
const dayAndTime = new Intl.DateTimeFormat([], {
  month: "short",
  day: "numeric",
  hour: "2-digit",
  minute: "2-digit",
  second: "2-digit",
  hourCycle: "h23",
});

/** A time of day, with the date unless that is today. */
export function clock(time: string | number): string {
  const date = new Date(time);
  return (date.toDateString() === new Date().toDateString() ? timeOfDay : dayAndTime).format(date);
}

/** A length of time, in the unit that suits it. */
export function span(seconds: number): string {
  const minutes = Math.round(seconds / 60);
  if (seconds < 90) return `${Math.round(seconds)} s`;
  return minutes < 90 ? `${minutes} min` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

/** Like span, but it tells short times apart. */
export function preciseSpan(seconds: number): string {
  if (seconds < 1) return `${(seconds * 1000).toFixed(1)} ms`;
  return seconds < 10 ? `${seconds.toFixed(1)} s` : span(seconds);
}

/** "10,000". */
export function figure(n: number): string {
  return n.toLocaleString("en");
}

/** "1 worker", "3 workers". */
export function count(n: number, noun: string): string {
  return `${figure(n)} ${noun}${n === 1 ? "" : "s"}`;
}

export function bytes(n: number): string {
  return n >= 2 ** 30 ? `${(n / 2 ** 30).toFixed(1)} GiB` : `${(n / 2 ** 20).toFixed(1)} MiB`;
}

/** What a worker of a task job has done and is doing. */
export function workload({ running, slots, completed, failed, withheld }: WorkerTasks): string {
  const now = withheld ? "tasks withheld" : `${running}/${slots} busy`;
  return `${figure(completed)} done${failed ? ` · ${failed} failed` : ""} · ${now}`;
}

/** "4 CPUs, 8.0 GiB, 1 GPU". */
export function resources({ cpus, memory_bytes: memory, gpus }: Resources = {}): string {
  return [cpus && count(cpus, "CPU"), memory && bytes(memory), gpus && count(gpus, "GPU")].filter(Boolean).join(", ");
}

/** A command as a shell would take it. */
export function commandLine(words: string[] | null = []): string {
  const quoted = (word: string) => (/^[\w@%+=:,./{}-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
  return (words ?? []).map(quoted).join(" ");
}

/** Returns a test for a search: every word of it must be somewhere in the text, in any case. */
export function matcher(search: string): (text: string) => boolean {
  const words = search.toLowerCase().split(/\s+/).filter(Boolean);
  return (text) => {
    const lower = text.toLowerCase();
    return words.every((word) => lower.includes(word));
  };
}

/** Sorts "node2" before "node10". */
export const naturalOrder = new Intl.Collator([], { numeric: true }).compare;

/** Drops terminal escapes, and what a carriage return has overwritten. */
export function readable(log: string): string {
  const escapes = new RegExp(`${String.fromCharCode(27)}\\[[0-9;?]*[A-Za-z]`, "g");
  const lastDrawn = (line: string) => line.split("\r").findLast(Boolean) ?? "";
  return log.replace(escapes, "").split("\n").map(lastDrawn).join("\n");
}
