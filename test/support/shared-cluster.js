// The cluster that tests share, so that few of them pay for starting one. It has three nodes and an admin.
//
// Each vitest worker has its own, and runs one test at a time, so a test may kill, freeze and wipe its processes.
// A test that needs other flags, changes the members or reads the logs from their start calls `useCluster` instead.
// Nothing stops the cluster at the end of the run: the reaper does, when the worker exits.
import { startCluster } from "./cluster.js";
import { until } from "./until.js";

export const ADMIN = "admin:secret";

/** @type {import("./cluster.js").Cluster | undefined} */
let cluster;
let isInUse = false;
let mustBeReplaced = false;

/** Resolves with the shared cluster, with every process ready and no database. Call it in `beforeAll`, or in a test. */
export async function sharedCluster() {
  isInUse = true;
  if (mustBeReplaced) {
    await cluster?.stop();
    cluster = undefined;
  }
  // If the steps below fail, the next caller gets a new cluster.
  mustBeReplaced = true;
  cluster ??= await startCluster({ admin: ADMIN });
  await reset(cluster);
  mustBeReplaced = false;
  return cluster;
}

/** @param {import("./cluster.js").Cluster} cluster */
async function reset(cluster) {
  for (const name of cluster.names) cluster.thaw(name);
  await cluster.startAll();
  /** @type {string[]} */
  const databases = await cluster.http.read("/_all_dbs");
  for (const name of databases) {
    const { status, text } = await cluster.http.delete(`/${encodeURIComponent(name)}`);
    if (status !== 200) throw new Error(`Deleting ${name} answered ${status}: ${text}`);
  }
  for (const name of cluster.names) {
    await until(async () => (await cluster.httpOf(name).get("/_ready")).status === 200, {
      what: `${name} to be ready`,
    });
  }
}

/** A failed test may have left the cluster in any state, so this prints its logs and has it replaced at its next use. */
export function noteFailedTest() {
  if (!cluster || !isInUse) return;
  console.error(cluster.recentOutput());
  mustBeReplaced = true;
}

/** Keeps the logs out of the failures of later files that do not use the cluster. */
export function noteEndOfFile() {
  isInUse = false;
}
