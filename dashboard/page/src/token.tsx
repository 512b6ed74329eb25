// Asking the viewer for the token.

import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { type Access, call, isRefusal, Refusal } from "./api";
import { Form } from "./form";

/** Has the server check a token, and keep it in a cookie. People paste the whole address as readily as the token in it. */
export async function signIn(typed: string): Promise<Access> {
  const token = URL.parse(typed.trim())?.searchParams.get("token") ?? typed.trim();
  const wrong = new Refusal(401, "that is not this server's token");
  // A header can hold nothing else.
  if (!/^[ -~]+$/.test(token)) throw wrong;
  return call<Access>("access?remember=true", { token }).catch((error) => {
    throw isRefusal(error, 401) ? wrong : error;
  });
}

/** The box for the token, below the advice on where to get it. */
export function TokenField({ children, typed }: { children: ComponentChildren; typed: (token: string) => void }) {
  return (
    <label>
      {children}
      <input id="token" type="password" required autocomplete="off" onInput={(e) => typed(e.currentTarget.value)} />
    </label>
  );
}

/** The page for a viewer who may see nothing without the token. The advice is the server's refusal. */
export function Locked({ advice, unlocked }: { advice: string; unlocked: (access: Access) => void }) {
  const [token, setToken] = useState("");
  return (
    <main id="plain">
      <Form title="This page needs a token" confirm="Open it" submit={async () => unlocked(await signIn(token))}>
        {/* What comes before this in the refusal is for programs. */}
        <TokenField typed={setToken}>{advice.split("Bearer TOKEN. ").at(-1)}</TokenField>
      </Form>
    </main>
  );
}
