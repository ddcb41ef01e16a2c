// A cluster on faulty machines: a process's syncs can be made to hang, be slow or fail, and its clock to be wrong.
// Shims are preloaded into each process, and are steered through files in the directory $MACHINES.
import { rmSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { startCluster } from "./cluster.js";
import { makeTempDir, ROOT, removeTempDir, run } from "./processes.js";
import { hasProgram, reportSkipped } from "./programs.js";

/**
 * @import { Cluster, ClusterOptions } from "./cluster.js"
 * @typedef {{ disks?: boolean, clocks?: boolean }} Shims Which kinds of fault can be injected.
 * @typedef {ClusterOptions & Shims} MachinesOptions
 */

/** Whether the shim for disks can be built. If not, this reports that a test is skipped. */
export function canShimSyncs() {
  const what = "a test that intercepts sync calls";
  if (process.platform === "linux") return hasProgram("cc", what);
  reportSkipped(what, "it needs Linux");
  return false;
}

/**
 * As `startCluster`, and `cluster.machines` injects the faults.
 * @param {MachinesOptions} options
 */
export async function startMachines({ disks, clocks, ...options }) {
  const machines = await Machines.prepare({ disks, clocks });
  return machines.attachTo(await startCluster({ ...options, env: machines.env }));
}

export class Machines {
  /**
   * The variables that every process of the cluster must be started with.
   * @type {import("./processes.js").Environment}
   */
  env = {};
  /** @type {Cluster | undefined} */
  #attached;
  #dir = makeTempDir();

  /** @param {Shims} shims */
  static async prepare({ disks = false, clocks = false }) {
    const machines = new Machines();
    const shim = join(machines.#dir, "shim.so");
    if (disks) await run("cc", ["-shared", "-fPIC", "-o", shim, join(ROOT, "test/support/sync-shim.c"), "-ldl"]);
    machines.env = {
      MACHINES: machines.#dir,
      ...(disks && { LD_PRELOAD: shim }),
      ...(clocks && { NODE_OPTIONS: `--require "${join(ROOT, "test/support/clock-shim.cjs")}"` }),
    };
    return machines;
  }

  /**
   * Returns the cluster, whose `stop` then also removes the shims.
   * @param {Cluster} cluster
   */
  attachTo(cluster) {
    const stop = cluster.stop.bind(cluster);
    this.#attached = cluster;
    return Object.assign(cluster, { machines: this, stop: () => stop().then(() => removeTempDir(this.#dir)) });
  }

  /**
   * How many of a process's syncs have reached a stage.
   * @param {string} name
   * @param {"begun" | "done"} stage
   */
  syncs(name, stage) {
    return statSync(this.#file(name, stage)).size;
  }

  /** @param {string} name */
  hangDisk(name) {
    writeFileSync(this.#file(name, "hold"), "");
  }

  /**
   * @param {string} name
   * @param {number} syncMs
   */
  slowDisk(name, syncMs) {
    writeFileSync(this.#file(name, "slow"), ".".repeat(syncMs));
  }

  /** @param {string} name */
  failDisk(name) {
    writeFileSync(this.#file(name, "fail"), "");
  }

  /** @param {string} name */
  mendDisk(name) {
    for (const fault of ["hold", "slow", "fail"]) rmSync(this.#file(name, fault), { force: true });
  }

  /**
   * @param {string} name
   * @param {number} aheadMs
   */
  setClock(name, aheadMs) {
    writeFileSync(this.#file(name, "ahead"), String(aheadMs));
  }

  /**
   * Asks a process on its own port, as a probe or a scraper does.
   * @param {string} name
   * @param {string} path
   */
  get(name, path) {
    return this.#cluster.httpOf(name).get(path);
  }

  /**
   * The value of one series, such as `disk_stalled` or `node_disk_stalled{node="node1"}`.
   * @param {string} name
   * @param {string} series
   */
  async metric(name, series) {
    const lines = (await this.get(name, "/_metrics")).text.split("\n");
    return Number(
      lines
        .find((line) => line.startsWith(`shardfeed_${series} `))
        ?.split(" ")
        .at(-1),
    );
  }

  get #cluster() {
    if (!this.#attached) throw new Error("Call attachTo first");
    return this.#attached;
  }

  /**
   * @param {string} name
   * @param {string} suffix
   */
  #file(name, suffix) {
    return join(this.#dir, `${this.#cluster.processOf(name).pid}.${suffix}`);
  }
}
