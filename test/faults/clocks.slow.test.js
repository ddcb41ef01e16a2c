// Retention under a wall clock that is wrong.
import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { COORDINATOR, until } from "../support/cluster.js";
import { createDatabase } from "../support/database.js";
import { useMachines } from "../support/fixtures.js";
import { shardfeed } from "../support/processes.js";

const DAY_MS = 86_400_000;

const untilTrimmed = (http, path) => until(async () => (await http.get(path)).body.reason === "missing");

async function useRetention(context, tombstones) {
  const cluster = await useMachines(context, { clocks: true });
  const db = await createDatabase(cluster.http, "db", { q: 1, n: 3 });
  await db.write(["a", "b"]);
  await cluster.http.put("/db/_retention", { tombstones });
  return { cluster, db, http: cluster.http, machines: cluster.machines };
}

test("an owner whose clock is a day ahead is outvoted and reported, and retention goes on", async (context) => {
  const { cluster, db, http, machines } = await useRetention(context, 1);
  machines.setClock("node1", DAY_MS);
  await db.remove(["a"]);
  await untilTrimmed(http, "/db/a");

  const series = 'node_clock_skew_seconds{node="node1"}';
  await until(async () => Math.round((await machines.metric(COORDINATOR, series)) / 3600) === 24);
  expect(Math.round((await machines.metric("node1", "clock_skew_seconds")) / 3600)).toBe(24);
  expect(await machines.metric("node2", "clock_skew_seconds")).toBe(0);
  expect(cluster.output(COORDINATOR)).toContain("clock skew");
  expect((await shardfeed(["status", "--url", cluster.url]).ended()).stdout).toMatch(/node1.* ahead/);
});

test("an entry that every clock stamped a day ahead does not hold up the trimming of later ones", async (context) => {
  const { cluster, db, http, machines } = await useRetention(context, null);
  const setAll = async (aheadMs) => {
    machines.setClock("node1", aheadMs);
    await until(async () => (await machines.metric("node1", "clock_skew_seconds")) !== 0);
    for (const name of cluster.names) machines.setClock(name, aheadMs);
    await until(async () => (await machines.metric("node1", "clock_skew_seconds")) === 0);
  };
  await setAll(DAY_MS);
  await db.write(["from-tomorrow"]);
  await setAll(0);
  await db.remove(["a"]);
  await http.put("/db/_retention", { tombstones: 1 });
  await untilTrimmed(http, "/db/a");
});

test("a coordinator whose clock is ahead trims nothing early", async (context) => {
  const { db, http, machines } = await useRetention(context, 20);
  await db.remove(["a"]);
  machines.setClock(COORDINATOR, 60_000);
  // Retention runs every two seconds. A slow machine can only make this more lenient.
  await sleep(4500);
  expect((await http.get("/db/a")).body.reason).toBe("deleted");
  expect(Math.round(await machines.metric(COORDINATOR, "clock_skew_seconds"))).toBeGreaterThan(50);
});
