import type { ComponentChildren } from "preact";
import { useSession } from "./session";

interface Props {
  id: string;
  /** Where the server has all of it, below the API's root. */
  path: string;
  name: string;
  /** What the page has of it, for when the server does not answer. */
  held: () => string;
  children: ComponentChildren;
}

/** A button that saves a file. */
export function Download({ id, path, name, held, children }: Props) {
  const { online } = useSession();
  const saveHeld = () => {
    const link = Object.assign(document.createElement("a"), { download: name });
    link.href = URL.createObjectURL(new Blob([held()], { type: "text/plain" }));
    link.click();
    URL.revokeObjectURL(link.href);
  };
  return online ? (
    <a id={id} class="button" download={name} href={`api/v1/${path}`}>
      {children}
    </a>
  ) : (
    <button id={id} type="button" onClick={saveHeld}>
      {children} (what this page has)
    </button>
  );
}
