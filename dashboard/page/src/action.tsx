import type { ComponentChildren } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { Advice } from "./advice";
import { call, isRefusal, jobPath, NoAnswer } from "./api";
import { Form } from "./form";
import { useSession } from "./session";
import { signIn, TokenField } from "./token";

interface Props {
  id: string;
  /** The ID of the job that the action is on, if it is on one. */
  job?: string;
  /** The button, the dialog's title, and the button that confirms. */
  labels: [string, string, string];
  /** What to post to: below the job's path, or without a job below the API's root. */
  path: string;
  danger?: boolean;
  /** The answer has a text, which the dialog then shows. */
  showsText?: boolean;
  /** What the dialog says. Its inputs that have a name make the query. */
  children: ComponentChildren;
}

/** A button that asks for confirmation, and then posts to the API. */
export function Action(props: Props) {
  const [open, setOpen] = useState(false);
  const { online } = useSession();
  return (
    <>
      <button id={props.id} type="button" disabled={!online} onClick={() => setOpen(true)}>
        {props.labels[0]}…
      </button>
      {open && <Confirmation {...props} closed={() => setOpen(false)} />}
    </>
  );
}

/** The dialog of an action. It asks for the token if the page has none, or the server no longer takes it. */
function Confirmation({ job, labels, path, danger, showsText, children, closed }: Props & { closed: () => void }) {
  const { access, setAccess } = useSession();
  const dialog = useRef<HTMLDialogElement>(null);
  const [typed, setTyped] = useState("");
  const [text, setText] = useState<string>();
  useEffect(() => dialog.current?.showModal(), []);
  const close = () => dialog.current?.close();
  const submit = async (fields: URLSearchParams) => {
    const signedIn = access.token ? access : await signIn(typed);
    setAccess(signedIn);
    try {
      const target = `${job ? `${jobPath(job)}/` : ""}${path}?${fields}`;
      const answer = await call<{ text?: string }>(target, { method: "POST", token: signedIn.token });
      if (showsText) setText(answer.text ?? "");
      else close();
    } catch (error) {
      if (error instanceof NoAnswer) throw new Error(`${error.message}, so it may or may not have done this`);
      if (!isRefusal(error, 401)) throw error;
      setAccess({ ...access, token: "" });
      throw new Error("the server has a new token");
    }
  };
  return (
    <dialog ref={dialog} class={text === undefined ? "" : "broad"} aria-label={labels[1]} onClose={closed}>
      {text === undefined ? (
        <Form title={labels[1]} confirm={labels[2]} danger={danger} submit={submit} cancel={close}>
          {children}
          {!access.token && (
            <TokenField typed={setTyped}>
              This needs the token. <Advice text={access.token_advice} />
            </TokenField>
          )}
        </Form>
      ) : (
        <>
          <div class="toolbar">
            <h1>{labels[0]}</h1>
            <button type="button" class="last" onClick={close}>
              Close
            </button>
          </div>
          <pre>{text}</pre>
        </>
      )}
    </dialog>
  );
}
