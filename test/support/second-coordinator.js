// A second coordinator that disagrees with the first about who owns a range, because it cannot reach node1.
import { join } from "node:path";
import { Client, until } from "./cluster.js";
import { reservePorts } from "./ports.js";
import { shardfeed } from "./processes.js";
import { startProxy } from "./proxy.js";

/** Call once the databases exist: it adopts them from the nodes. No node calls node1, so none uses the proxy. */
export async function startHalfBlindCoordinator(cluster) {
  const { ports, release } = await reservePorts(2);
  const proxy = await startProxy(ports[1], cluster.portOf("node1"));
  const portOf = (node) => (node === "node1" ? proxy.port : cluster.portOf(node));
  const nodes = cluster.nodes.flatMap((node) => ["--node", `${node}=127.0.0.1:${portOf(node)}`]);
  const args = ["coordinator", "--dir", join(cluster.dir, "second"), "--port", ports[0], ...nodes];
  const child = shardfeed(args, { env: { SHARDFEED_SECRET: cluster.secret } });
  const http = new Client(`http://127.0.0.1:${ports[0]}`);
  const untilSees = (count) => until(async () => (await http.read("/_membership")).all_nodes.length === count);
  await child.printed(/is listening on/);
  await untilSees(cluster.nodes.length);
  await http.read("/_all_dbs");
  proxy.cut();
  await untilSees(cluster.nodes.length - 1);
  return { http, stop: () => Promise.all([child.destroy(), proxy.close(), release()]) };
}
