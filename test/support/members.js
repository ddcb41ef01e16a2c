// A cluster with spare nodes, and the `shardfeed nodes` command aimed at it.
import { COORDINATOR, prepareCluster } from "./cluster.js";
import { shardfeed } from "./processes.js";

const COMMAND_MS_MAX = 120_000;

/** Every node runs, but the coordinator is told only of the first `given`. `zones` has one for each node. */
export async function startWithSpares({ given: count, zones = [], ...options }) {
  const cluster = await prepareCluster(options);
  const given = cluster.nodes.slice(0, count);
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
  const addressOf = (node) => `127.0.0.1:${cluster.portOf(node)}`;
  const env = { SHARDFEED_URL: cluster.url, SHARDFEED_ADMIN: options.admin };
  const begin = (args, more) => shardfeed(["nodes", ...args], { env: { ...env, ...more } });
  return {
    cluster,
    start,
    addressOf,
    named: (node) => `${node}=${addressOf(node)}`,
    /** The running command. */
    begin,
    /** Resolves with the status that the command prints at its end, which has to be a success. */
    async nodes(...args) {
      const { code, stdout, stderr } = await begin([...args, "--json"]).ended(COMMAND_MS_MAX);
      if (code !== 0) throw new Error(`\`nodes ${args.join(" ")}\` ended with ${code}: ${stderr}`);
      return JSON.parse(stdout);
    },
  };
}

export const copiesOf = (status) => Object.fromEntries(status.nodes.map(({ name, copies }) => [name, copies]));
