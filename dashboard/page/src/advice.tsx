// The commands that the page suggests. Each has the flags with which it reaches these jobs.

import { useSession } from "./session";

/** A command of muster's, such as "worker --job demo -- CMD". */
export function Command({ words }: { words: string }) {
  const { flags } = useSession().access;
  const [own, ...passedOn] = words.split(" -- ");
  const isComplete = / --(zk|data-dir) /.test(words);
  return <code>{[`muster ${own}${isComplete || !flags ? "" : ` ${flags}`}`, ...passedOn].join(" -- ")}</code>;
}

/** A sentence of the server's. If it suggests a command, that is at its end, after a colon. */
export function Advice({ text }: { text: string }) {
  const [, before, words] = /^(.*(?:with|run): )muster (.*?)\.?$/.exec(text) ?? [];
  if (!words) return <>{text}</>;
  return (
    <>
      {before}
      <Command words={words} />
    </>
  );
}
