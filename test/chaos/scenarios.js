// The scenarios in which nodes crash, freeze, lose their disks or are restored from backups.
//
// Each scenario begins with `documents` documents on every copy and a reader at zero, and ends with every node up.
// `bounds` holds what differs from DEFAULT_BOUNDS in verdict.js.
import { setTimeout as sleep } from "node:timers/promises";

const RACE_OUTCOME = "201,409,409,409,409,409,409,409";

const othersThan = (trial, node) => trial.nodes.filter((other) => other !== node);
const allAre = (status, writes) => writes.length > 0 && writes.every((write) => write.status === status);

async function paging({ trial, reader, documents }) {
  const stretch = documents / 10;
  for (const node of trial.nodes) {
    await reader.read(stretch);
    trial.expect((await reader.nodes()).includes(node), `the reader was not using ${node}`);
    await Promise.all([reader.read(stretch), trial.kill(node)]);
    await trial.revive(node);
  }
}

async function tailing({ trial, reader, writers, documents }) {
  await reader.read();
  reader.tail();
  writers.start();
  for (const node of trial.nodes) {
    await writers.progress(documents / 10);
    await trial.kill(node);
    await writers.progress(documents / 10);
    await trial.revive(node);
  }
  await writers.progress(documents / 10);
}

async function minority({ trial, reader, writers, documents }) {
  const victims = othersThan(trial, "node3");
  await reader.read();
  reader.tail();
  writers.rewrite = false;
  writers.start();
  await writers.progress(documents / 10);
  await trial.kill(...victims);
  trial.expect(allAre(202, await writers.progress(documents / 5)), "the lone node did not answer 202");
  await trial.revive(...victims);
  trial.expect(allAre(201, await writers.progress(documents / 10)), "writes did not go back to 201");
}

async function alone({ trial, reader, writers, documents }) {
  await reader.read();
  writers.rewrite = false;
  await trial.kill(...trial.nodes);
  for (const node of trial.nodes) {
    await trial.start(node);
    const before = trial.ledger.writes.length;
    await writers.write(documents / 10);
    trial.expect(allAre(202, trial.ledger.writes.slice(before)), `${node} alone did not answer 202`);
    await reader.read();
    trial.expect(trial.ledger.missed().length === 0, `${node} alone did not show its writes`);
    await trial.kill(node);
  }
  await trial.revive(...trial.nodes);
}

async function wiped({ trial, reader, writers, documents }) {
  for (const victims of [["node2"], trial.nodes]) {
    await reader.read(documents / 3);
    for (const node of victims) {
      await trial.wipe(node);
      await writers.write(documents / 50);
      await trial.revive(node);
    }
  }
}

async function restoreOne({ trial, reader, writers, documents }) {
  trial.backUp("node1");
  await writers.write(documents / 10);
  await reader.read();
  trial.expect((await reader.nodes()).includes("node1"), "the reader was not using node1");
  await trial.restore("node1");
  await Promise.all([trial.revive("node1"), writers.write(documents / 10)]);
  await reader.read();

  // The harder case: node1 comes back alone, and numbers new writes without knowing what it has forgotten.
  await trial.kill(...othersThan(trial, "node1"));
  await trial.restore("node1");
  await trial.start("node1");
  writers.onlyCreate = true;
  await writers.write(documents / 10);
  await trial.revive(...othersThan(trial, "node1"));
}

async function restoreAll({ trial, reader, writers, documents }) {
  await reader.read();
  for (const node of trial.nodes) trial.backUp(node);
  const backedUp = trial.ledger.writes.length;
  // After a restart, node1's ranges are on branches that the backups lack. The other ranges stay on known branches.
  await trial.kill("node1");
  await trial.revive("node1");
  await writers.write(documents / 10);
  await reader.read();

  for (const node of trial.nodes) await trial.restore(node);
  trial.ledger.keepOnly(backedUp);
  writers.rewind();
  await trial.revive(...trial.nodes);
  // Write twice as many as were lost, so that the seqs pass the reader's.
  await writers.write(documents / 5);
}

async function frozen({ trial, reader, writers, documents, freezeMs }) {
  await reader.read();
  reader.tail();
  writers.start();
  await writers.progress(documents / 10);
  trial.freeze("node1");
  await sleep(freezeMs);
  trial.expect(!(await trial.cluster.http.read("/_membership")).all_nodes.includes("node1"), "node1 was not frozen");
  await trial.thaw("node1");
  await writers.progress(documents / 5);
}

async function race({ trial, reader, writers, documents }) {
  const outcomes = [];
  const rounds = async () => {
    for (let round = 0; round < documents / 50; round++) outcomes.push((await writers.race()).join());
  };
  await reader.read();
  reader.tail();
  await rounds();
  await trial.kill("node1");
  await rounds();
  // node1 gets its ranges back in the middle of the next rounds.
  await trial.start("node1");
  await rounds();
  const wrong = outcomes.filter((outcome) => outcome !== RACE_OUTCOME);
  trial.expect(wrong.length === 0, `${wrong.length} of ${outcomes.length} races ended otherwise, as in ${wrong[0]}`);
}

export const SCENARIOS = [
  { name: "paging", play: paging },
  { name: "tailing", play: tailing, bounds: { repeats: "in flight" } },
  { name: "minority", play: minority, bounds: { repeats: "in flight" } },
  { name: "alone", play: alone },
  { name: "wiped", play: wiped, bounds: { repairMs: 5000 } },
  { name: "restore-one", play: restoreOne },
  { name: "restore-all", play: restoreAll, bounds: { repeats: "any", rollbacks: 1 } },
  { name: "frozen", play: frozen, bounds: { repeats: "in flight", stallMs: 3000 } },
  { name: "race", play: race },
];
