// Clusters, directories, ports and processes that last for one vitest test, and are cleaned up however it ends.
import { onTestFinished } from "vitest";
import { startCluster } from "./cluster.js";
import { canShimSyncs, startMachines } from "./machines.js";
import { reservePorts } from "./ports.js";
import { makeTempDir, removeTempDir } from "./processes.js";

/** @import { Process } from "./processes.js" */

/**
 * Starts a cluster for this test alone. Most tests can use `sharedCluster`, which is quicker.
 * @param {import("./cluster.js").ClusterOptions} [options]
 */
export async function useCluster(options) {
  return stopAfterTest(await startCluster(options));
}

/**
 * As `useCluster`, with `startMachines`. Skips the test where syncs cannot be intercepted.
 * @param {import("vitest").TestContext} context
 * @param {import("./machines.js").MachinesOptions} options
 */
export async function useMachines({ skip }, options) {
  skip(options.disks === true && !canShimSyncs());
  return stopAfterTest(await startMachines(options));
}

/**
 * Also prints the cluster's logs if the test fails.
 * @template {import("./cluster.js").Cluster} C
 * @param {C} cluster
 */
export function stopAfterTest(cluster) {
  onTestFinished(async ({ task }) => {
    if (task.result?.state === "fail") console.error(cluster.recentOutput());
    await cluster.stop();
  });
  return cluster;
}

export function useDir() {
  const dir = makeTempDir();
  onTestFinished(() => removeTempDir(dir));
  return dir;
}

/** @param {number} count */
export async function usePorts(count) {
  const { ports, release } = await reservePorts(count);
  onTestFinished(release);
  return ports;
}

/** @param {Process} child */
export function useProcess(child) {
  onTestFinished(() => child.destroy());
  return child;
}

/**
 * Waits for a `shardfeed cluster` to be up, and resolves with its URL and each node's pid.
 * @param {Process} child
 * @param {number} [timeoutMs]
 */
export async function announcementOf(child, timeoutMs) {
  const [text, url] = await child.printed(/listening on (\S+)\n.*Ctrl-C/s, timeoutMs);
  const pids = [...text.matchAll(/(node\d+) +pid (\d+)/g)].map(([, name, pid]) => [name, Number(pid)]);
  return { url, pids: Object.fromEntries(pids) };
}
