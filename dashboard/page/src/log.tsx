import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import type { Followed, Stretch } from "./activity";
import { Choice } from "./columns";
import { Download } from "./download";
import { readable } from "./format";
import { useView } from "./view";

const maxAttemptsOffered = 50;

interface Props {
  /** The worker's path below the API's root, and the name of a file for its log. */
  path: string;
  name: string;
  attempts: number;
  followed: Followed;
}

/** A worker's log, or that of one attempt. It scrolls with its end, and holds still while the reader has scrolled up. */
export function Log({ path, name, attempts, followed }: Props) {
  const attempt = Number(useView().get("attempt")) || 0;
  const element = useRef<HTMLPreElement>(null);
  // Old lines give way to new ones, which would move the text. So the reader keeps the log as it was.
  const [held, hold] = useState<{ attempt: number; log: Stretch[] }>();
  const isHeld = held?.attempt === attempt;
  const whole = isHeld ? held.log : followed.log;
  const log = useMemo(() => whole.filter((s) => !attempt || s.attempt === attempt || s.isRemark), [whole, attempt]);
  const lines = useMemo(
    () =>
      log.map(({ text, isRemark }, i) => (
        <span key={i} class={isRemark ? "remark" : ""}>
          {readable(text)}
        </span>
      )),
    [log],
  );
  const atEnd = useRef(0);
  useLayoutEffect(() => {
    const pre = element.current;
    if (isHeld || !pre) return;
    pre.scrollTo(0, pre.scrollHeight);
    atEnd.current = pre.scrollTop;
  });
  const onScroll = ({ currentTarget: pre }: { currentTarget: HTMLElement }) => {
    if (pre.scrollHeight - pre.scrollTop - pre.clientHeight < 4) hold(undefined);
    else if (!isHeld && pre.scrollTop < atEnd.current) hold({ attempt, log: followed.log });
  };
  const numbers = Array.from({ length: Math.min(attempts, maxAttemptsOffered) }, (_, i) => attempts - i);
  const nothing = attempt && attempt < attempts ? "Its host has no output of this attempt." : "No output yet.";
  return (
    <>
      <div class="toolbar">
        <h2>Log</h2>
        <Choice
          id="attempt"
          param="attempt"
          label="Attempt"
          options={[["", "all attempts"], ...numbers.map((n): [string, string] => [String(n), `attempt ${n}`])]}
        />
        <Download
          id="save"
          path={`${path}/log?attempt=${attempt}`}
          name={`${name}${attempt ? `-attempt-${attempt}` : ""}.log`}
          held={() => log.map((stretch) => stretch.text).join("")}
        >
          Download
        </Download>
      </div>
      <pre id="log" ref={element} onScroll={onScroll}>
        {lines}
        <span class="remark">{followed.note ?? (log.length > 0 ? "" : nothing)}</span>
      </pre>
      {isHeld && (
        <button id="follow" type="button" class="primary" onClick={() => hold(undefined)}>
          Held. Follow the end
        </button>
      )}
    </>
  );
}
