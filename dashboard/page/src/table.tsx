import { useState } from "preact/hooks";
import { Cells, type Column, Head, useSorted } from "./columns";
import { figure } from "./format";

interface Props<T> {
  columns: Column<T>[];
  /** The parameter of the URL that says how it is sorted. */
  sortParam: string;
  items: T[];
  keyOf: (item: T) => string | number;
}

const firstRows = 100;

/** A table that shows its first rows, and more on request. */
export function Table<T>({ columns: all, sortParam, items, keyOf }: Props<T>) {
  const [shown, setShown] = useState(firstRows);
  const [sorted, columns] = useSorted(items, all, sortParam);
  return (
    <>
      <table>
        <Head columns={columns} param={sortParam} />
        <tbody>
          {sorted.slice(0, shown).map((item) => (
            <tr key={keyOf(item)}>
              <Cells columns={columns} item={item} />
            </tr>
          ))}
        </tbody>
      </table>
      {items.length > shown && (
        <button type="button" class="link more" onClick={() => setShown(shown * 4)}>
          Show more of {figure(items.length)}
        </button>
      )}
    </>
  );
}

const overscan = 4;

interface VirtualProps<T> extends Props<T> {
  id: string;
  /** How many rows are in view, and the height of each in pixels. */
  rows: number;
  rowHeight?: number;
  /** What choosing the row does, if anything. */
  action: (item: T) => (() => void) | undefined;
  empty: string;
}

/** A table that holds only the rows in view, however many there are. */
export function VirtualTable<T>(props: VirtualProps<T>) {
  const { id, sortParam, rows, rowHeight = 28, keyOf, action, empty } = props;
  const [items, columns] = useSorted(props.items, props.columns, sortParam);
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
        <Head columns={columns} param={sortParam} />
        <tbody>
          <tr class="spacer" style={{ height: `${first * rowHeight}px` }} />
          {shown.map((item, i) => (
            <tr
              key={keyOf(item)}
              aria-rowindex={first + i + 2}
              class={action(item) ? "chooseable" : ""}
              style={{ height: `${rowHeight}px` }}
              tabIndex={first + i === Math.max(top, 0) ? 0 : -1}
              onClick={action(item)}
              onKeyDown={(event) => onKeyDown(event, action(item))}
            >
              <Cells columns={columns} item={item} />
            </tr>
          ))}
          <tr class="spacer" style={{ height: `${(items.length - first - shown.length) * rowHeight}px` }} />
        </tbody>
      </table>
      {items.length === 0 && <p class="empty">{empty}</p>}
    </div>
  );
}
