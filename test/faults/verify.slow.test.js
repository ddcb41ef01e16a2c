// Verification beside writes, trims and a failover: it raises no false alarm, and a repair loses no write.
import { expect, test } from "vitest";
import { until } from "../support/cluster.js";
import { createDatabase, idsOf, makeIds } from "../support/database.js";
import { useCluster } from "../support/fixtures.js";
import { tamper } from "../support/tampering.js";

const copiesIn = ({ logs }) => logs.flatMap(({ copies }) => copies);

/** Runs `write` over and over, until the function that it returns is called. */
function keepWriting(write) {
  let isStopped = false;
  const writing = (async () => {
    for (let round = 0; !isStopped; round++) await write(round);
  })();
  // The failure is seen when the test stops the writer.
  writing.catch(() => undefined);
  return () => {
    isStopped = true;
    return writing;
  };
}

test("updates, deletions, trims and a node's death raise no alarm", async () => {
  const cluster = await useCluster();
  const { http } = cluster;
  const db = await createDatabase(http, "db", { q: 1, n: 3 });
  const ids = makeIds("doc", 2500);
  await db.load(ids.map((_id) => ({ _id, channels: ["first"] })));
  let rounds = 0;
  let mayTrim = true;
  const stop = keepWriting(async (round) => {
    const keys = ids.filter((_, index) => index % 50 === round % 7);
    const { rows = [] } = (await http.post("/db/_all_docs", { keys })).body;
    const _attachments = { a: { data: btoa(`round ${round}`) } };
    const members = round % 3 === 2 ? { _deleted: true } : { channels: [`c${round % 4}`], _attachments };
    const docs = rows.map(({ key, value }) => ({
      _id: key,
      _rev: value?.deleted ? undefined : value?.rev,
      ...members,
    }));
    await http.post("/db/_bulk_docs", { docs });
    await http.put(`/db/_local/note${round % 3}`, { round });
    if (round % 5 === 4 && mayTrim) await http.post("/db/_trim", { through: "now" });
    rounds++;
  });
  const verifyFor = async (more, isEnough) => {
    const goal = rounds + more;
    await until(async () => {
      const { body } = await http.post("/db/_verify", {});
      expect(copiesIn(body).flatMap(({ findings }) => findings)).toEqual([]);
      return rounds >= goal && isEnough(body);
    });
  };
  await verifyFor(20, ({ ok }) => ok);
  // A trim would wait for the dead node.
  mayTrim = false;
  await verifyFor(1, ({ ok }) => ok);
  const [{ owner }] = Object.values(await db.ranges());
  await Promise.all([verifyFor(10, ({ ok }) => !ok), cluster.kill(owner)]);
  await Promise.all([verifyFor(10, ({ ok }) => ok), cluster.start(owner)]);
  await stop();
});

test("the owner's copy is rebuilt under writes, and every one of them ends on every copy", async () => {
  const cluster = await useCluster();
  const db = await createDatabase(cluster.http, "db", { q: 1, n: 3 });
  const ids = makeIds("old", 500);
  // These take more than one step of a check, and more than one reading of a window.
  const large = makeIds("large", 18);
  for (const _id of large) await db.write([{ _id, text: "x".repeat(1_000_000) }]);
  await db.load(ids.map((_id) => ({ _id, colour: "crimson" })));
  await db.untilReplicated();
  const [{ owner }] = Object.values(await db.ranges());
  await tamper(cluster, owner, async (copyOf) => {
    const [key, text] = await copyOf("db").find("e", "crimson");
    await copyOf("db").set(key, text.replace("crimson", "scarlet"));
  });
  const stops = ["a", "b", "c"].map((writer) =>
    keepWriting(async (round) => {
      const { status } = await cluster.http.put(`/db/${writer}${round}`, {});
      expect([201, 202]).toContain(status);
      ids.push(writer + round);
    }),
  );
  const repaired = await until(async () =>
    copiesIn((await cluster.http.post("/db/_verify", { repair: true })).body).find((copy) => copy.repaired),
  );
  expect(repaired).toMatchObject({ node: owner, findings: [{ kind: "differs" }] });
  await Promise.all(stops.map((stop) => stop()));
  await db.untilReplicated();
  const all = [...ids, ...large].sort();
  const { body } = await cluster.http.post("/db/_verify", {});
  expect(body).toMatchObject({ ok: true, logs: [{ entries: all.length }, {}] });
  expect(idsOf((await db.changes()).results)).toEqual(all);
});
