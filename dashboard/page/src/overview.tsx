import { useEffect } from "preact/hooks";
import { count } from "./format";
import { Jobs } from "./jobs";
import type { Listing } from "./live";
import { Nodes } from "./nodes";

/** The page of all jobs, with the nodes and the queue if there is a cluster. */
export function Overview({ listing: { jobs, cluster, health }, stale }: { listing: Listing; stale: boolean }) {
  useEffect(() => {
    document.title = stale ? "Not live · Muster" : "Muster";
  }, [stale]);
  const scheduler = !stale && !health.unled && cluster?.scheduler;
  return (
    <main class={stale ? "stale" : health.unled ? "unscheduled" : ""}>
      <div class="toolbar">
        <span class="brand">Muster</span>
        <h1>{cluster ? "Cluster" : "Jobs"}</h1>
        <span id="facts" class="muted">
          {scheduler && `scheduler ${scheduler.address}`}
          {scheduler && health.standbys > 0 && ` · ${count(health.standbys, "standby")}`}
        </span>
      </div>
      {cluster && <Nodes nodes={cluster.nodes} />}
      {jobs ? (
        <Jobs jobs={jobs} inCluster={Boolean(cluster)} silent={health.silent} />
      ) : (
        <p class="empty">Reading the jobs…</p>
      )}
    </main>
  );
}
