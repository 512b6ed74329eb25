import { useEffect, useRef, useState } from "preact/hooks";
import { call } from "./api";
import { useSession } from "./session";

const minDelay = 500;

export interface Fetched<T> {
  value?: T;
  /** Why the latest reading has failed. It is unset while the page's banner says so. */
  trouble?: string;
}

/**
 * Reads a path, and again after a failure, after a break in the connection, and when the version has changed. A reading
 * that is slow must not keep the server busy, so the next waits several times as long as it took.
 */
export function useFetched<T>(path: string, version: string): Fetched<T> {
  const { online } = useSession();
  const [state, setState] = useState<Fetched<T> & { path?: string }>({});
  const wanted = useRef(version);
  wanted.current = version;
  useEffect(() => {
    if (!online) return;
    const closed = new AbortController();
    let timer = 0;
    let have: string | undefined;
    const read = async () => {
      const began = Date.now();
      const asked = wanted.current;
      let delay = minDelay;
      try {
        if (asked !== have) setState({ path, value: await call<T>(path, { signal: closed.signal }) });
        have = asked;
        delay = Math.max(delay, 4 * (Date.now() - began));
      } catch (error) {
        const trouble = (error as Error).message;
        if (!closed.signal.aborted) setState((last) => ({ ...(last.path === path && last), path, trouble }));
      }
      if (!closed.signal.aborted) timer = setTimeout(read, delay);
    };
    read();
    return () => {
      closed.abort();
      clearTimeout(timer);
    };
  }, [path, online]);
  if (state.path !== path) return {};
  return online ? state : { value: state.value };
}
