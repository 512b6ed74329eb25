import { Action } from "./action";
import { Command } from "./advice";
import type { ClusterNode } from "./api";
import type { Column } from "./columns";
import { bytes, count, naturalOrder } from "./format";
import { JobLink } from "./jobs";
import { Table } from "./table";

const isReady = (node: ClusterNode) => node.state === "ready";

/** "2/8 CPUs, 4.0 GiB/32.0 GiB, 1/4 GPUs". */
function bookedOf({ resources: all = {}, booked_resources: booked = {} }: ClusterNode): string {
  return [
    all.cpus && `${booked.cpus ?? 0}/${count(all.cpus, "CPU")}`,
    all.memory_bytes &&
      `${((booked.memory_bytes ?? 0) / 2 ** 30).toFixed(1)}/${(all.memory_bytes / 2 ** 30).toFixed(1)} GiB`,
    all.gpus && `${booked.gpus ?? 0}/${count(all.gpus, "GPU")}`,
  ]
    .filter(Boolean)
    .join(", ");
}

const columns: Column<ClusterNode>[] = [
  { name: "node", title: "Node", cell: (node) => node.name, value: (node) => node.name },
  {
    name: "state",
    title: "State",
    cell: ({ state }) => <span class={`badge ${state}`}>{state.replace("_", " ")}</span>,
    value: (node) => node.state,
  },
  {
    name: "slots",
    title: "Slots",
    cell: ({ booked, slots }) => (
      <>
        <progress value={booked} max={slots} />
        {booked}/{slots}
      </>
    ),
    value: (node) => node.booked,
  },
  { name: "booked", title: "Booked", cell: bookedOf, optional: true },
  {
    name: "cores",
    title: "Free cores",
    cell: ({ load }) => load && `${load.free_cores.toFixed(1)} of ${load.cores}`,
    value: ({ load }) => load?.free_cores,
    optional: true,
  },
  {
    name: "memory",
    title: "Free memory",
    cell: ({ load }) => load && `${bytes(load.free_memory_bytes)} of ${bytes(load.memory_bytes)}`,
    value: ({ load }) => load?.free_memory_bytes,
    optional: true,
  },
  {
    name: "disk",
    title: "Free disk",
    cell: ({ load }) => load && bytes(load.free_disk_bytes),
    value: ({ load }) => load?.free_disk_bytes,
    optional: true,
  },
  {
    name: "labels",
    title: "Labels",
    cell: ({ labels = {} }) =>
      Object.entries(labels)
        .map((label) => label.join("="))
        .join(", "),
    optional: true,
  },
  { name: "actions", title: "", cell: (node) => <NodeActions node={node} /> },
  {
    name: "why",
    title: "Jobs and trouble",
    cell: ({ jobs = {}, reason }) => (
      <>
        {Object.entries(jobs).map(([id, slots]) => (
          <span key={id}>
            <JobLink id={id} /> ({slots}){" "}
          </span>
        ))}
        {reason && <span class="reason">{reason}</span>}
      </>
    ),
  },
];

/** The nodes of a cluster, with those that are not ready first. */
export function Nodes({ nodes }: { nodes: ClusterNode[] }) {
  const sorted = nodes.toSorted((a, b) => Number(isReady(a)) - Number(isReady(b)) || naturalOrder(a.name, b.name));
  const booked = nodes.reduce((sum, node) => sum + node.booked, 0);
  const free = nodes.filter(isReady).reduce((sum, node) => sum + node.slots - node.booked, 0);
  return (
    <section id="nodes" class="listing">
      <h2>
        Nodes{" "}
        <span class="muted">
          {nodes.filter(isReady).length} of {nodes.length} ready · {count(booked, "slot")} booked, {free} free
        </span>
      </h2>
      {nodes.length === 0 ? (
        <p class="empty">
          No nodes yet. On each host, start <Command words="agent" />
        </p>
      ) : (
        <Table columns={columns} sortParam="nodes" items={sorted} keyOf={(node) => node.name} />
      )}
    </section>
  );
}

/** Cordons a node. One that is out of service can be uncordoned, and drained while it has jobs. */
function NodeActions({ node: { name, state, booked, reason } }: { node: ClusterNode }) {
  const path = `nodes/${encodeURIComponent(name)}`;
  const isOut = ["cordoned", "draining", "set_aside"].includes(state);
  const reasonField = (
    <label>
      Reason <input id="reason" name="reason" class="broad" autocomplete="off" defaultValue={isOut ? reason : ""} />
    </label>
  );
  if (!isOut) {
    return (
      <Action
        key="on"
        id={`cordon-${name}`}
        path={`${path}/cordon`}
        labels={["Cordon", `Cordon node ${name}?`, "Cordon"]}
      >
        <p>It takes no new work.</p>
        {reasonField}
        <label>
          <input id="move" name="drain" value="true" type="checkbox" /> Also move its jobs elsewhere
        </label>
      </Action>
    );
  }
  return (
    <span class="actions">
      <Action
        id={`cordon-${name}`}
        path={`${path}/uncordon`}
        labels={["Uncordon", `Uncordon node ${name}?`, "Uncordon"]}
      >
        <p>It takes work again.</p>
      </Action>
      {state !== "draining" && booked > 0 && (
        <Action
          id={`drain-${name}`}
          path={`${path}/cordon`}
          danger
          labels={["Drain", `Drain node ${name}?`, "Drain it"]}
        >
          <p>Its jobs are moved elsewhere.</p>
          <input type="hidden" name="drain" value="true" />
          {reasonField}
        </Action>
      )}
    </span>
  );
}
