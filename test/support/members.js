// A cluster with spare nodes, for tests that change the members through the `shardfeed nodes` command.
import { COORDINATOR, prepareCluster } from "./cluster.js";
import { shardfeed } from "./processes.js";

/** @import { ClusterStatus } from "./bodies.js" */

const COMMAND_MS_MAX = 180_000;

/**
 * Every node runs, but the coordinator is told only of the first `given`. `zones` has one zone for each node.
 * @param {import("./cluster.js").ClusterOptions & { given: number, zones?: string[] }} options
 */
export async function startWithSpares({ given: count, zones = [], ...options }) {
  const cluster = await prepareCluster(options);
  const given = cluster.nodes.slice(0, count);
  /** @param {string} name */
  const start = (name) => {
    const zone = zones[cluster.nodes.indexOf(name)];
    return cluster.start(name, { connected: false, given, flags: zone ? ["--zone", zone] : [] });
  };
  try {
    await Promise.all([COORDINATOR, ...cluster.nodes].map(start));
    await cluster.untilLive(given);
  } catch (error) {
    await cluster.stop();
    throw error;
  }
  /** @param {string} node */
  const addressOf = (node) => `127.0.0.1:${cluster.portOf(node)}`;
  const env = { SHARDFEED_URL: cluster.url, SHARDFEED_ADMIN: options.admin };
  /** @type {(args: (string | number)[], more?: import("./processes.js").Environment) => import("./processes.js").Process} */
  const begin = (args, more) => shardfeed(["nodes", ...args], { env: { ...env, ...more } });
  return {
    cluster,
    start,
    addressOf,
    /**
     * The node as the command takes it: `NAME=HOST:PORT`.
     * @param {string} node
     */
    named: (node) => `${node}=${addressOf(node)}`,
    /** Starts `shardfeed nodes` with these arguments, and returns the process. */
    begin,
    /**
     * Runs `shardfeed nodes`, which must succeed, and resolves with the status that it prints at its end.
     * @param {string[]} args
     * @returns {Promise<ClusterStatus>}
     */
    async nodes(...args) {
      const { code, stdout, stderr } = await begin([...args, "--json"]).ended(COMMAND_MS_MAX);
      if (code !== 0) throw new Error(`\`nodes ${args.join(" ")}\` ended with ${code}: ${stderr}`);
      return JSON.parse(stdout);
    },
  };
}

/**
 * How many copies each node holds.
 * @param {ClusterStatus} status
 */
export const copiesOf = (status) => Object.fromEntries(status.nodes.map(({ name, copies }) => [name, copies]));
