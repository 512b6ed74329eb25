import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";

const rowHeight = 28;
const overscan = 4;

interface Props<T> {
  id: string;
  head: string[];
  items: T[];
  /** How many rows are in view. */
  rows: number;
  cells: (item: T) => ComponentChildren[];
  keyOf: (item: T) => number;
  /** What choosing the row does, if anything. */
  action: (item: T) => (() => void) | undefined;
  empty: string;
}

/** A table that holds only the rows in view, however many there are. */
export function VirtualTable<T>({ id, head, items, rows, cells, keyOf, action, empty }: Props<T>) {
  const [scrolled, setScrolled] = useState(0);
  const top = Math.min(Math.floor(scrolled / rowHeight), items.length - rows);
  const first = Math.max(top - overscan, 0);
  const shown = items.slice(first, first + rows + 2 * overscan);
  const onKeyDown = (event: KeyboardEvent, act?: () => void) => {
    const row = event.currentTarget as HTMLElement;
    const neighbour = { ArrowDown: row.nextElementSibling, ArrowUp: row.previousElementSibling }[event.key];
    if (event.key === "Enter") act?.();
    if (!(neighbour instanceof HTMLElement)) return;
    event.preventDefault();
    neighbour.focus();
  };
  return (
    <div
      id={id}
      class="scroller"
      style={{ maxHeight: `${(rows + 1) * rowHeight}px` }}
      onScroll={(event) => setScrolled(event.currentTarget.scrollTop)}
    >
      <table aria-rowcount={items.length + 1}>
        <thead>
          <tr>
            {head.map((title) => (
              <th key={title}>{title}</th>
            ))}
          </tr>
        </thead>
        <tbody>
          <tr class="spacer" style={{ height: `${first * rowHeight}px` }} />
          {shown.map((item, i) => (
            <tr
              key={keyOf(item)}
              aria-rowindex={first + i + 2}
              class={action(item) ? "chooseable" : ""}
              tabIndex={first + i === Math.max(top, 0) ? 0 : -1}
              onClick={action(item)}
              onKeyDown={(event) => onKeyDown(event, action(item))}
            >
              {cells(item).map((cell, column) => (
                <td key={head[column]} title={typeof cell === "string" ? cell : undefined}>
                  {cell}
                </td>
              ))}
            </tr>
          ))}
          <tr class="spacer" style={{ height: `${(items.length - first - shown.length) * rowHeight}px` }} />
        </tbody>
      </table>
      {items.length === 0 && <p class="empty">{empty}</p>}
    </div>
  );
}
