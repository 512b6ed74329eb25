// What every part of a page may know of its connection, and the banner that tells the viewer of it.

import { type ComponentChildren, createContext } from "preact";
import { useContext, useEffect, useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { Advice } from "./advice";
import type { Access, Health } from "./api";
import { Connection, type State, type Status, type Subject } from "./connection";
import { clock } from "./format";
import { Locked } from "./token";

export interface Session {
  access: Access;
  setAccess(access: Access): void;
  /** The server answers. */
  online: boolean;
  /** The job has ended and its master has gone, so the page has all that it will get. */
  exited: boolean;
}

const SessionContext = createContext<Session | undefined>(undefined);

export function useSession(): Session {
  const session = useContext(SessionContext);
  if (!session) throw new Error("only a part of a Connected page has a session");
  return session;
}

/** What the data of every page has. */
export interface Checked {
  /** ZooKeeper does not answer the server. */
  away: boolean;
  health: Health;
}

interface Props<Data> {
  subject: Subject<Data>;
  access: Access;
  /** Draws the data. Stale means that it may be out of date, since the server or ZooKeeper does not answer. */
  children: (data: Data, stale: boolean) => ComponentChildren;
}

/** Follows a subject, and shows it under a banner that says how far it can be believed. */
export function Connected<Data extends Checked>({ subject, access: first, children }: Props<Data>) {
  const [state, setState] = useState<State<Data>>({ phase: "connecting", heard: Date.now(), access: first });
  const connection = useRef<Connection<Data> | undefined>(undefined);
  useLayoutEffect(() => {
    const opened = new Connection(subject, first, setState);
    connection.current = opened;
    return () => opened.close();
  }, [subject, first]);

  const { phase, access, data } = state;
  const online = phase === "live" || phase === "ended";
  const exited = phase === "exited";
  const session = useMemo<Session>(
    () => ({ access, online, exited, setAccess: (next) => connection.current?.setAccess(next) }),
    [access, online, exited],
  );
  if (phase === "locked") return <Locked advice={state.reason ?? ""} unlocked={session.setAccess} />;
  if (phase === "absent" && !data) return <NoSuchJob reason={state.reason ?? ""} />;
  return (
    <SessionContext.Provider value={session}>
      <Banner text={bannerText(state, data)} calm={exited} />
      {data && children(data, !exited && (!online || data.away))}
    </SessionContext.Provider>
  );
}

/** Says why what is shown may be old, or returns "". */
function bannerText({ phase, reason, heard, access }: Status, data?: Checked): string {
  switch (phase) {
    case "lost":
      return `Not live since ${clock(heard)}: ${reason ?? "the server does not answer"}. Trying again…`;
    case "absent":
      return `Not live since ${clock(heard)}: the job has been removed. A new one with its ID will show here.`;
    case "exited":
      return `The job has ended, and its master has exited. ${access.reopen}`;
  }
  return data?.away
    ? "ZooKeeper is away, so this may be out of date. Workers keep running."
    : (data?.health.warning ?? "");
}

/** It stays at the top, and gives the style sheet its height so that a worker's panel can keep clear of it. */
function Banner({ text, calm }: { text: string; calm: boolean }) {
  const box = useRef<HTMLDivElement>(null);
  useEffect(() => {
    const element = box.current;
    if (!element) return;
    const publish = () => document.documentElement.style.setProperty("--banner", `${element.offsetHeight}px`);
    const observer = new ResizeObserver(publish);
    observer.observe(element);
    return () => observer.disconnect();
  }, []);
  return (
    <div ref={box} class="top">
      {text && (
        <p class={calm ? "banner calm" : "banner"} role="alert">
          <Advice text={text} />
        </p>
      )}
    </div>
  );
}

function NoSuchJob({ reason }: { reason: string }) {
  return (
    <main id="plain">
      <h1>No such job</h1>
      <p>{reason}</p>
      <a href=".">Back to the start</a>
    </main>
  );
}
