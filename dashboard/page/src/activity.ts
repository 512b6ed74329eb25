// A worker's log and usage, as its own feed tells of them.

import { useEffect, useState } from "preact/hooks";
import { type Activity, openSocket } from "./api";
import { useSession } from "./session";

const maxCharacters = 200_000;
const retryDelay = 1000;
/** A long log is slow to lay out, so what comes in quick succession is drawn once. */
const paintDelay = 200;
const normalClosure = 1000;

/** A stretch of a log: what one attempt has written, or a remark of Muster's. */
export interface Stretch {
  /** It is 0 for the line between two attempts. */
  attempt: number;
  text: string;
  isRemark?: boolean;
}

export interface Followed extends Pick<Activity, "usage" | "progress"> {
  log: Stretch[];
  /** Why there is no more. */
  note?: string;
}

/** Returns a log with one more stretch, and without what is then too old. */
function extended(log: Stretch[], next: Stretch): Stretch[] {
  const last = log.at(-1);
  if (!next.text || (next.isRemark && last?.text === next.text)) return log;
  const continues = last && !last.isRemark && !next.isRemark && last.attempt === next.attempt;
  const all = continues ? log.with(-1, { ...last, text: last.text + next.text }) : [...log, next];
  let excess = all.reduce((sum, stretch) => sum + stretch.text.length, 0) - maxCharacters;
  if (excess <= 0) return all;
  const kept = all.flatMap((stretch) => {
    const text = stretch.text.slice(Math.max(excess, 0));
    excess -= stretch.text.length;
    return text ? [{ ...stretch, text }] : [];
  });
  return [remark("the download has more before this"), ...kept];
}

function remark(text: string): Stretch {
  return { attempt: 0, text: `[${text}]\n`, isRemark: true };
}

/** Follows a worker while the page has its server, and connects again if the feed breaks. What it has read stays. */
export function useActivity(path: string): Followed {
  const { online, exited } = useSession();
  const [shown, setShown] = useState<Followed>({ log: [], note: "Asking the worker's host…" });
  const [tries, setTries] = useState(0);
  useEffect(() => {
    if (!online) return;
    let timer = 0;
    let log: Stretch[] = [];
    let troubled = false;
    let latest: Followed = { log };
    let painting = 0;
    const paint = () => {
      painting = 0;
      setShown(latest);
    };
    const socket = openSocket(`${path}/log`);
    const decoder = new TextDecoder();
    socket.onmessage = (message) => {
      const activity: Activity = JSON.parse(message.data);
      const { attempt = 0, skipped, trouble, usage, progress } = activity;
      const chunk = Uint8Array.from(atob(activity.log ?? ""), (character) => character.charCodeAt(0));
      troubled = Boolean(trouble);
      if (skipped) log = extended(log, remark(`${skipped} bytes are no longer kept`));
      log = extended(log, trouble ? remark(trouble) : { attempt, text: decoder.decode(chunk, { stream: true }) });
      latest = trouble ? { log } : { log, usage: usage ?? latest.usage, progress };
      painting ||= setTimeout(paint, paintDelay);
    };
    socket.onclose = ({ code, reason }) => {
      const ended = code === normalClosure;
      const ending = troubled ? "No more of the log can be read." : "The log has ended.";
      const note = ended ? ending : reason || "The connection is lost; trying again.";
      clearTimeout(painting);
      setShown((last) => ({ log: log.length > 0 ? log : last.log, note }));
      if (!ended) timer = setTimeout(() => setTries(tries + 1), retryDelay);
    };
    return () => {
      clearTimeout(timer);
      clearTimeout(painting);
      if (log.length > 0) setShown((last) => ({ log, note: last.note }));
      socket.onmessage = null;
      socket.onclose = null;
      socket.close();
    };
  }, [path, online, tries]);
  if (online) return shown;
  const note = exited ? "The master has exited, so no more of the log can be read here." : "The log is not live.";
  return { log: shown.log, note };
}
