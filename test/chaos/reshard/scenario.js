// A database goes from q=2 to 4 to 16, from three copies to four and back, and from three nodes to five. Meanwhile it
// has writers, a tailing reader, a reader that is away and a consumer, and a node and the coordinator die in each phase.
import { COORDINATOR } from "../../support/cluster.js";
import { Database } from "../../support/database.js";
import { copiesOf } from "../../support/members.js";
import { shardfeed } from "../../support/processes.js";
import { startTraffic } from "../traffic.js";
import { DB } from "../trial.js";
import { none } from "../verdict.js";
import { Consumer, judgeConsumer } from "./consumer.js";
import { ContinuousReader } from "./continuous-reader.js";
import { Kills, REBALANCING } from "./kills.js";
import { ReshardTrial } from "./trial.js";

const BOUNDS = { repeats: "none" };
const WRITES_BETWEEN_STEPS = 50;
const PAGE_ROWS_MIN = 125;
const VERIFY_MS_MAX = 10 * 60_000;
const LARGE_DOCUMENTS = 50_000;
/** Copying takes long enough for a kill to wait until it is well under way. */
const LARGE = { progressMin: 0.25, pauseMs: 0 };
/** The writers rest, because they would otherwise cost a small run most of its CPU. */
const SMALL = { progressMin: 0, pauseMs: 200 };

/** A step first adds its `node`, if it has one. With no `shape` to reshard to, it rebalances. */
const STEPS = [
  {
    node: "node4",
    shape: { q: 2, n: 4 },
    kills: [
      ["adding copies", "node4"],
      ["adding copies", COORDINATOR],
    ],
  },
  {
    shape: { q: 4, n: 4 },
    kills: [
      ["preparing", "node2"],
      ["switching", COORDINATOR],
    ],
  },
  {
    shape: { q: 16, n: 3 },
    kills: [
      ["removing copies", "node3"],
      ["removing copies", COORDINATOR],
      ["preparing", COORDINATOR],
      ["switching", "node1"],
    ],
  },
  {
    node: "node5",
    kills: [
      [REBALANCING, "node5"],
      [REBALANCING, COORDINATOR],
    ],
  },
];

async function takeStep(trial, kills, { node, shape, kills: planned }) {
  if (node) await trial.addNode(node);
  const begin = () => trial.order("POST", shape ? `${DB}/_reshard` : "/_cluster/rebalance", shape ?? {});
  await kills.during(begin, planned);
  const { http } = trial.cluster;
  if (shape) {
    const { q, n } = await http.read(`${DB}/_reshard`);
    trial.expect(q === shape.q && n === shape.n, `a reshard to q=${shape.q}, n=${shape.n} ended at q=${q}, n=${n}`);
  } else {
    const copies = Object.values(copiesOf(await http.read("/_cluster")));
    trial.expect(Math.max(...copies) - Math.min(...copies) <= 1, `the rebalance left the nodes with ${copies} copies`);
  }
}

async function verify({ cluster }) {
  const command = shardfeed(["verify", DB.slice(1), "--url", cluster.url]);
  const { code } = await command.ended(VERIFY_MS_MAX).finally(() => command.destroy());
  return code !== 0 && `\`shardfeed verify\` ended with ${code}: ${command.output}`;
}

const describeKill = ({ victim, phase, progress, q }) =>
  `${victim} while ${phase} (q=${q}, ${Math.round(progress * 100)}%)`;

/** Resolves as a scenario of run.js does. The `result` is the tailing reader's, and `kills` lists what was killed when. */
export async function playReshard({ documents }) {
  const trial = await ReshardTrial.prepare();
  const [reader, consumer] = [new ContinuousReader(trial), new Consumer(trial)];
  reader.pageRows = Math.max(PAGE_ROWS_MIN, Math.ceil(documents / 100));
  let traffic;
  try {
    await trial.begin();
    traffic = await startTraffic(trial.cluster, { q: 2, seed: documents, trial, tailing: reader });
    // Loading is not part of the scenario.
    trial.slowestMs = 0;
    const { progressMin, pauseMs } = documents >= LARGE_DOCUMENTS ? LARGE : SMALL;
    traffic.writers.pauseMs = pauseMs;
    await consumer.start();
    const kills = new Kills(trial, traffic.writers, progressMin);
    for (const step of STEPS) {
      await takeStep(trial, kills, step);
      await traffic.writers.progress(WRITES_BETWEEN_STEPS);
    }
    await traffic.writers.stop();
    await new Database(trial.cluster.http, DB).untilReplicated();
    await consumer.untilDrained();
    const { tailing, away } = await traffic.finish(BOUNDS);
    const consumed = judgeConsumer(consumer.table, trial);
    const { rows, batches, repeated } = consumer.table.counts;
    const cutOff = trial.failures.filter(({ excused }) => excused).length;
    const notes = [
      `${documents} documents at q=2 and n=3 to begin with, and q=16 on five nodes at the end`,
      `killed ${kills.done.map(describeKill).join(", ")}`,
      `${cutOff} of the ${trial.failures.length} failed requests were open at a coordinator when it was killed`,
      `the tailing reader used ${reader.connections} connections, for ${trial.outages.length} kills of the coordinator`,
      `the reader that was away missed ${away.missed.length}, and got ${away.repeated.length} twice`,
      `the consumer got ${rows} rows in ${batches} batches, lost ${consumed.lostLeases} leases, and got ${repeated} twice`,
    ];
    const breaches = [
      ...tailing.breaches,
      // The two readers share the trial's failures and problems.
      ...away.breaches.filter((breach) => !tailing.breaches.includes(breach)).map((breach) => `away: ${breach}`),
      ...consumed.breaches.map((breach) => `consumer: ${breach}`),
      none("falls of N", [...reader.falls, ...traffic.away.falls]),
      await verify(trial),
    ].filter(Boolean);
    return { result: { ...tailing, notes }, kills: kills.done, breaches, logs: trial.cluster.recentOutput() };
  } catch (error) {
    const failed = trial.failures.filter(({ excused }) => !excused).map(({ what }) => what);
    return { breaches: [error.stack, ...failed.slice(0, 3), ...trial.problems], logs: trial.cluster.recentOutput() };
  } finally {
    await Promise.allSettled([traffic?.stop(), consumer.stop()]);
    await trial.end();
  }
}

export const RESHARD_SCENARIO = { name: "reshard", perform: playReshard, documents: 100_000, long: true };
