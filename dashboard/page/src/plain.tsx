import type { Refusal } from "./api";

export function Plain({ refusal }: { refusal: Refusal }) {
  return (
    <main id="plain">
      <h1>{refusal.status === 401 ? "This page needs a token" : "No such job"}</h1>
      <p>{refusal.message}</p>
      <a href=".">Back to the start</a>
    </main>
  );
}
