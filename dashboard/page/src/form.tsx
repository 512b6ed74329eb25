import type { ComponentChildren } from "preact";
import { useRef, useState } from "preact/hooks";

interface Props {
  title: string;
  /** The words on the button that submits. */
  confirm: string;
  danger?: boolean;
  /** Gets the fields that have a name. The message of its error is shown. */
  submit: (fields: URLSearchParams) => Promise<void>;
  cancel?: () => void;
  children: ComponentChildren;
}

/** A form that is sent once, however often it is submitted while the answer is on its way. */
export function Form({ title, confirm, danger, submit, cancel, children }: Props) {
  const [problem, setProblem] = useState("");
  const [busy, setBusy] = useState(false);
  // A second click can come before the button has been drawn as disabled.
  const sending = useRef(false);
  const send = async (form: HTMLFormElement) => {
    if (sending.current) return;
    sending.current = true;
    setBusy(true);
    try {
      await submit(new URLSearchParams([...new FormData(form)].map(([name, value]) => [name, String(value)])));
      setProblem("");
    } catch (error) {
      setProblem((error as Error).message);
    }
    sending.current = false;
    setBusy(false);
  };
  return (
    <form
      onSubmit={(event) => {
        event.preventDefault();
        send(event.currentTarget);
      }}
    >
      <h1>{title}</h1>
      {children}
      <p class="failed problem">{problem}</p>
      <div class="toolbar buttons">
        {cancel && (
          <button type="button" onClick={cancel}>
            Leave it
          </button>
        )}
        <button id="confirm" type="submit" class={danger ? "danger" : "primary"} disabled={busy}>
          {confirm}
        </button>
      </div>
    </form>
  );
}
