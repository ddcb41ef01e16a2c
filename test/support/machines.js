// A cluster whose machines can be made half alive: their syncs can hang, crawl or fail, and their clocks be wrong.
import { spawnSync } from "node:child_process";
import { rmSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { Client, startCluster } from "./cluster.js";
import { makeTempDir, ROOT, removeTempDir, run } from "./processes.js";

export const CAN_SHIM_SYNCS = process.platform === "linux" && spawnSync("cc", ["--version"]).status === 0;

/** As `startCluster`, with `cluster.machines`. Only with `clocks` can a clock be set, and only with `disks` a disk. */
export async function startMachines({ disks, clocks, ...options }) {
  const machines = await Machines.prepare({ disks, clocks });
  return machines.attachTo(await startCluster({ ...options, env: machines.env }));
}

export class Machines {
  /** For every process of the cluster. */
  env;
  #cluster;
  #dir = makeTempDir();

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

  /** Returns the cluster, whose `stop` then also removes the shims. */
  attachTo(cluster) {
    const stop = cluster.stop.bind(cluster);
    this.#cluster = cluster;
    return Object.assign(cluster, { machines: this, stop: () => stop().then(() => removeTempDir(this.#dir)) });
  }

  /** How many of a process's syncs have `begun`, or are `done`. */
  syncs(name, stage) {
    return statSync(this.#file(name, stage)).size;
  }

  hangDisk(name) {
    writeFileSync(this.#file(name, "hold"), "");
  }

  slowDisk(name, syncMs) {
    writeFileSync(this.#file(name, "slow"), ".".repeat(syncMs));
  }

  failDisk(name) {
    writeFileSync(this.#file(name, "fail"), "");
  }

  mendDisk(name) {
    for (const fault of ["hold", "slow", "fail"]) rmSync(this.#file(name, fault), { force: true });
  }

  setClock(name, aheadMs) {
    writeFileSync(this.#file(name, "ahead"), String(aheadMs));
  }

  /** Asks a process on its own port, as a probe or a scraper does. */
  get(name, path) {
    return new Client(`http://127.0.0.1:${this.#cluster.portOf(name)}`).get(path);
  }

  /** The value of one series, such as `disk_stalled` or `node_disk_stalled{node="node1"}`. */
  async metric(name, series) {
    const lines = (await this.get(name, "/_metrics")).text.split("\n");
    return Number(
      lines
        .find((line) => line.startsWith(`shardfeed_${series} `))
        ?.split(" ")
        .at(-1),
    );
  }

  #file(name, suffix) {
    return join(this.#dir, `${this.#cluster.processOf(name).pid}.${suffix}`);
  }
}
