// Scenarios in which copies move, in the form of those in scenarios.js. `start` makes a cluster with spare nodes.
import { until } from "../support/cluster.js";
import { copiesOf, startWithSpares } from "../support/members.js";

/** A stall is noticed after 3 s, and the stalled move is called off after 10 s. The rest is time to copy. */
const OTHERS_MS_MAX = 9000;
const ALL_MS_MAX = 15_000;

/** node1 is lost for good, and the node that is to take its first copy freezes just before. */
async function stalledMove({ trial, reader, writers, documents }) {
  const { cluster } = trial;
  const untilStatus = (holds) =>
    until(async () => [await cluster.http.read("/_cluster")].find(holds), { what: String(holds) });
  for (const node of ["node4", "node5"])
    await cluster.http.put(`/_cluster/nodes/${node}`, { address: `127.0.0.1:${cluster.portOf(node)}` });
  await reader.read();
  reader.tail();
  writers.start();
  await writers.progress(documents / 10);
  await trial.kill("node1");
  await cluster.untilLive();

  trial.freeze("node4");
  const began = performance.now();
  const expectWithin = (what, boundMs) => {
    const tookMs = Math.round(performance.now() - began);
    trial.expect(tookMs <= boundMs, `${what} took ${tookMs} ms, over ${boundMs} ms`);
    return tookMs;
  };
  await cluster.http.post("/_cluster/nodes/node1/replace", {});
  const { move } = await untilStatus((status) => copiesOf(status).node5 >= 3);
  expectWithin("the other three repairs", OTHERS_MS_MAX);
  trial.expect(move?.to === "node4", "no move to node4 was stalled");
  await untilStatus(({ busy }) => !busy);
  trial.repairMs = expectWithin("all four repairs", ALL_MS_MAX);
  cluster.thaw("node4");
  await cluster.untilLive();
  await writers.progress(documents / 10);
}

export const MOVE_SCENARIOS = [
  {
    name: "stalled-move",
    start: async () => (await startWithSpares({ nodes: 5, given: 3 })).cluster,
    play: stalledMove,
    bounds: { repeats: "in flight", stallMs: 3000 },
    long: true,
  },
];
