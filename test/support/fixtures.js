// Resources that last for one vitest test, however it ends.
import { onTestFinished } from "vitest";
import { startCluster } from "./cluster.js";
import { CAN_SHIM_SYNCS, startMachines } from "./machines.js";
import { reservePorts } from "./ports.js";
import { makeTempDir, removeTempDir } from "./processes.js";

const LOG_LENGTH_MAX = 3000;

/** See `startMachines`. Skips the test where syncs cannot be intercepted. */
export function useMachines({ skip }, options) {
  skip(options.disks === true && !CAN_SHIM_SYNCS, "intercepting sync calls needs Linux and cc");
  return useCluster(options, startMachines);
}

export async function useCluster(options, start = startCluster) {
  const cluster = await start(options);
  onTestFinished(async ({ task }) => {
    if (task.result?.state === "fail") {
      for (const name of cluster.names) console.error(`--- ${name}\n${cluster.output(name).slice(-LOG_LENGTH_MAX)}`);
    }
    await cluster.stop();
  });
  return cluster;
}

export function useDir() {
  const dir = makeTempDir();
  onTestFinished(() => removeTempDir(dir));
  return dir;
}

export async function usePorts(count) {
  const { ports, release } = await reservePorts(count);
  onTestFinished(release);
  return ports;
}

export function useProcess(child) {
  onTestFinished(() => child.destroy());
  return child;
}

/** Waits for a `shardfeed cluster` to be up, and resolves with its URL and each node's pid. */
export async function announcementOf(child, timeoutMs) {
  const [text, url] = await child.printed(/listening on (\S+)\n.*Ctrl-C/s, timeoutMs);
  const pids = [...text.matchAll(/(node\d+) +pid (\d+)/g)].map(([, name, pid]) => [name, Number(pid)]);
  return { url, pids: Object.fromEntries(pids) };
}
