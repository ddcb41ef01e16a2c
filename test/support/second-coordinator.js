// A second coordinator that disagrees with the first about who owns a range, because it cannot reach node1.
import { join } from "node:path";
import { Client, until } from "./cluster.js";
import { reservePorts } from "./ports.js";
import { shardfeed } from "./processes.js";
import { startProxy } from "./proxy.js";

/**
 * Call this once the databases exist, because the coordinator adopts them from the nodes. It reaches node1 through a
 * proxy, which is then cut. The other nodes are not affected, because no node dials node1.
 * @param {import("./cluster.js").Cluster} cluster
 */
export async function startHalfBlindCoordinator(cluster) {
  const { ports, release } = await reservePorts(2);
  const proxy = await startProxy(ports[1], cluster.portOf("node1"));
  /** @param {string} node */
  const portOf = (node) => (node === "node1" ? proxy.port : cluster.portOf(node));
  const nodes = cluster.nodes.flatMap((node) => ["--node", `${node}=127.0.0.1:${portOf(node)}`]);
  const args = ["coordinator", "--dir", join(cluster.dir, "second"), "--port", ports[0], ...nodes];
  const child = shardfeed(args, { bin: process.env.TEST_BUNDLE, env: { SHARDFEED_SECRET: cluster.secret } });
  const http = new Client(`http://127.0.0.1:${ports[0]}`);
  /** @type {() => Promise<import("./bodies.js").Membership>} */
  const membership = () => http.read("/_membership");
  /** @param {number} count */
  const untilSees = (count) => until(async () => (await membership()).all_nodes.length === count);
  await child.printed(/is listening on/);
  await untilSees(cluster.nodes.length);
  await http.read("/_all_dbs");
  proxy.cut();
  await untilSees(cluster.nodes.length - 1);
  return { http, stop: () => Promise.all([child.destroy(), proxy.close(), release()]) };
}
