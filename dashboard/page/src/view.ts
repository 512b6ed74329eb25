// What the viewer has chosen to see. All of it is in the URL, so that Back, a reload and a shared link work.

import { createContext } from "preact";
import { useContext, useEffect, useMemo, useRef, useState } from "preact/hooks";

/** New values for parameters of the URL. An empty value removes one. */
export type Changes = Record<string, string | number | undefined>;

export interface View {
  /** The value of a parameter, or "". */
  get(name: string): string;
  /** Makes a change that Back undoes. */
  set(changes: Changes): void;
  /** Is set for a search box: Back undoes all that was typed into it in a row. */
  type(changes: Changes): void;
}

export const ViewContext = createContext<View>({ get: () => "", set: () => {}, type: () => {} });

export function useView(): View {
  return useContext(ViewContext);
}

/** Makes the view that the page's URL describes. It is a new object after each change. */
export function useUrlView(): View {
  const [search, setSearch] = useState(location.search);
  /** The search box that has made the latest entry in the history, or "". */
  const typing = useRef("");
  useEffect(() => {
    const onPopState = () => {
      typing.current = "";
      setSearch(location.search);
    };
    addEventListener("popstate", onPopState);
    return () => removeEventListener("popstate", onPopState);
  }, []);
  return useMemo(() => {
    const params = new URLSearchParams(search);
    const change = (changes: Changes, box: string) => {
      const next = new URL(location.href);
      for (const [name, value] of Object.entries(changes)) {
        if (value === undefined || value === "") next.searchParams.delete(name);
        else next.searchParams.set(name, String(value));
      }
      if (next.search === location.search) return;
      if (box && box === typing.current) history.replaceState(null, "", next);
      else history.pushState(null, "", next);
      typing.current = box;
      setSearch(next.search);
    };
    return {
      get: (name) => params.get(name) ?? "",
      set: (changes) => change(changes, ""),
      type: (changes) => change(changes, Object.keys(changes).join()),
    };
  }, [search]);
}
