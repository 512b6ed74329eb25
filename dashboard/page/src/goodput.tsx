import type { Health } from "./api";

const parts = ["kept", "lost", "noticing", "restarting", "waiting"] as const;

/** How the job's wall time was spent, as a bar and in the words of muster status. */
export function Goodput({ health: { goodput, goodput_text: text } }: { health: Health }) {
  if (!goodput?.wall_seconds) return null;
  const spent = parts.filter((part) => goodput[`${part}_seconds`] > 0);
  return (
    <section id="goodput">
      <div class="toolbar">
        <p class="grow">{text}</p>
        {spent.map((part) => (
          <span key={part} class="muted">
            <span class={`swatch spent-${part}`} /> {part}
          </span>
        ))}
      </div>
      <div class="shares">
        {spent.map((part) => (
          <span
            key={part}
            class={`spent-${part}`}
            title={part}
            style={{ width: `${(100 * goodput[`${part}_seconds`]) / goodput.wall_seconds}%` }}
          />
        ))}
      </div>
    </section>
  );
}
