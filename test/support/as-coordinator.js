// Connects to the nodes of a test's cluster as a coordinator does, to send them what no coordinator would.
import { Peers, WebSocketNetwork } from "@shardfeed/wire";
import { realEnv } from "../../packages/cli/dist/server/env.js";
import { until } from "./until.js";

/**
 * Resolves once every node is connected. The caller must close the result.
 * @param {import("./cluster.js").Cluster} cluster
 */
export async function dialNodes(cluster) {
  const peers = new Peers({
    self: { name: "", secret: cluster.secret },
    network: new WebSocketNetwork(),
    env: realEnv("test", "error"),
    handlers: { requests: {}, notices: {} },
    changed() {},
  });
  try {
    peers.dial(cluster.nodes.map((node) => ({ name: node, address: `127.0.0.1:${cluster.portOf(node)}` })));
    await until(() => cluster.nodes.every((node) => peers.get(node)));
    return peers;
  } catch (error) {
    peers.close();
    throw error;
  }
}
