import type { RefObject } from "preact";
import { useEffect, useLayoutEffect, useState } from "preact/hooks";

/** The width of an element, as it changes. */
export function useWidth(ref: RefObject<HTMLElement | null>): number {
  const [width, setWidth] = useState(0);
  useLayoutEffect(() => {
    const element = ref.current;
    if (!element) return;
    const observer = new ResizeObserver(() => setWidth(element.clientWidth));
    observer.observe(element);
    setWidth(element.clientWidth);
    return () => observer.disconnect();
  }, [ref]);
  return width;
}

/** Whether the window is as narrow as a phone's. The style sheet has the same limit. */
export function useNarrow(): boolean {
  const [query] = useState(() => matchMedia("(max-width: 640px)"));
  const [narrow, setNarrow] = useState(query.matches);
  useEffect(() => {
    const refresh = () => setNarrow(query.matches);
    query.addEventListener("change", refresh);
    refresh(); // the window may have changed since the first render
    return () => query.removeEventListener("change", refresh);
  }, [query]);
  return narrow;
}

/** Gives the colour that the style sheet has under a name. */
export type Palette = (name: string) => string;

/** Gives canvases the style sheet's colours. It is a new function when the colour scheme changes. */
export function usePalette(): Palette {
  const read = (): Palette => {
    const style = getComputedStyle(document.documentElement);
    return (name) => style.getPropertyValue(`--${name}`);
  };
  const [palette, setPalette] = useState(read);
  useLayoutEffect(() => {
    const scheme = matchMedia("(prefers-color-scheme: dark)");
    const refresh = () => setPalette(read);
    scheme.addEventListener("change", refresh);
    return () => scheme.removeEventListener("change", refresh);
  }, []);
  return palette;
}
