// What all tables share: columns, sorting by one of them, and the boxes that search and filter.

import type { ComponentChildren } from "preact";
import { useMemo } from "preact/hooks";
import { naturalOrder } from "./format";
import { useNarrow } from "./hooks";
import { type Changes, useView } from "./view";

export interface Column<T> {
  /** Its name in the URL, and the class of its cells. */
  name: string;
  title: string;
  cell: (item: T) => ComponentChildren;
  /** What it sorts by, if it does. Items without a value come last in both directions. */
  value?: (item: T) => string | number | undefined;
  /** A narrow screen leaves it out. */
  optional?: boolean;
}

/**
 * Sorts items as a parameter of the URL says: by a column's name, or with "-" before it in reverse. It also returns the
 * columns that fit the screen.
 */
export function useSorted<T>(items: T[], all: Column<T>[], param: string): [T[], Column<T>[]] {
  const sort = useView().get(param);
  const narrow = useNarrow();
  const value = all.find((column) => column.name === sort.replace("-", ""))?.value;
  const sorted = useMemo(() => {
    if (!value) return items;
    const direction = sort.startsWith("-") ? -1 : 1;
    return items.toSorted((first, second) => {
      const [a, b] = [value(first), value(second)];
      if (a === undefined || b === undefined) return Number(a === undefined) - Number(b === undefined);
      return direction * (typeof a === "number" && typeof b === "number" ? a - b : naturalOrder(`${a}`, `${b}`));
    });
  }, [items, sort, value]);
  return [sorted, all.filter((column) => !(narrow && column.optional))];
}

/** A table's titles. A click sorts by one, a second reverses that, and a third brings back the table's own order. */
export function Head<T>({ columns, param }: { columns: Column<T>[]; param: string }) {
  const view = useView();
  const sort = view.get(param);
  return (
    <thead>
      <tr>
        {columns.map(({ name, title, value }) => {
          const order = sort === name ? "ascending" : sort === `-${name}` ? "descending" : "none";
          const next = { none: name, ascending: `-${name}`, descending: "" }[order];
          return (
            <th key={name} class={`column-${name}`} aria-sort={order}>
              {value ? (
                <button type="button" name={name} onClick={() => view.set({ [param]: next })}>
                  {title}
                </button>
              ) : (
                title
              )}
            </th>
          );
        })}
      </tr>
    </thead>
  );
}

export function Cells<T>({ columns, item }: { columns: Column<T>[]; item: T }) {
  return (
    <>
      {columns.map(({ name, cell }) => {
        const content = cell(item);
        return (
          <td key={name} class={`column-${name}`} title={typeof content === "string" ? content : undefined}>
            <div>{content}</div>
          </td>
        );
      })}
    </>
  );
}

interface ControlProps {
  id: string;
  /** The parameter of the URL that it sets, and what else a change of it changes. */
  param: string;
  also?: Changes;
  label: string;
}

export function SearchBox({ id, param, also, label }: ControlProps) {
  const view = useView();
  return (
    <input
      id={id}
      type="search"
      aria-label={label}
      placeholder={label}
      value={view.get(param)}
      onInput={(event) => view.type({ [param]: event.currentTarget.value, ...also })}
    />
  );
}

/** Chooses among values, each with its words. The one for "" comes first. */
export function Choice({ id, param, also, label, options }: ControlProps & { options: [string, string][] }) {
  const view = useView();
  const chosen = view.get(param);
  const unknown: typeof options = options.some(([value]) => value === chosen) ? [] : [[chosen, chosen]];
  return (
    <select
      id={id}
      aria-label={label}
      value={chosen}
      onChange={(e) => view.set({ [param]: e.currentTarget.value, ...also })}
    >
      {[...options, ...unknown].map(([value, words]) => (
        <option key={value} value={value}>
          {words}
        </option>
      ))}
    </select>
  );
}

/** The options of a Choice among the values that occur, after one for all. */
export function optionsAmong(all: string, values: string[]): [string, string][] {
  return [["", all], ...[...new Set(values)].sort().map((value): [string, string] => [value, value])];
}
