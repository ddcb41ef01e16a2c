// Gives a range a long failover log, by playing a coordinator that sends each write to another copy.
import { randomBytes } from "node:crypto";
import { copyName } from "@shardfeed/core";
import { Peers, Refusal, WebSocketNetwork } from "@shardfeed/wire";
import { realEnv } from "../../packages/cli/dist/server/env.js";
import { until } from "../support/until.js";

/** `name` is a database with one range. Each write updates the same document, so each opens a branch. */
export async function handOver(cluster, name, times) {
  const peers = new Peers({
    self: { name: "", secret: cluster.secret },
    network: new WebSocketNetwork(),
    env: realEnv("handovers", "error"),
    handlers: { requests: {}, notices: {} },
    changed() {},
  });
  const { nodes } = cluster;
  try {
    peers.dial(nodes.map((node) => ({ name: node, address: `127.0.0.1:${cluster.portOf(node)}` })));
    await until(() => nodes.every((node) => peers.get(node)));
    const { databases } = await peers.get(nodes[0]).call("inventory", {});
    const record = databases.find((database) => database.name === name);
    const { version } = record;
    const route = { version, live: nodes, own: true, renew: true, fresh: true, force: false };
    const write = { copy: copyName(record, 0, false), route, offset: 0, blobs: [], newEdits: true, w: 2 };
    for (let turn = 0, rev = ""; turn < times; turn++) {
      const edits = [{ id: "baton", rev, ancestors: [], deleted: false, body: "{}", attachments: [] }];
      const params = { ...write, requestId: randomBytes(6).toString("hex"), edits };
      const ifRefused = (error) => (error instanceof Refusal ? undefined : Promise.reject(error));
      [rev] = (
        await until(() =>
          peers
            .get(nodes[turn % 2])
            .call("write", params)
            .catch(ifRefused),
        )
      ).results;
    }
  } finally {
    peers.close();
  }
}
