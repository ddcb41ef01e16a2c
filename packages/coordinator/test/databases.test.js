// Creating, configuring and dropping a database, while the nodes or the database change at the same time.
import { Catalog, LocalStore } from "@shardfeed/catalog";
import { Condition } from "@shardfeed/core";
import { afterEach, expect, test, vi } from "vitest";
import { realEnv } from "../../cli/dist/server/env.js";
import { Databases } from "../dist/cluster/databases.js";

const NODES = ["a", "b", "c", "d", "e"];

afterEach(() => vi.useRealTimers());

async function arrange(live = NODES) {
  const env = realEnv("test", "silent");
  const done = async () => {};
  const catalog = await Catalog.open(new LocalStore(new Map(), done, done));
  const cluster = {
    live: [...live],
    members: NODES.map((name) => ({ name, state: "active" })),
    changes: new Condition(env),
    connection: (name) => cluster.live.includes(name),
    date: () => env.date(),
    untilAdopted: done,
    broadcast: done,
  };
  return { cluster, catalog, databases: new Databases(catalog, cluster, env) };
}

test("a creation waits for nodes that come back one by one", async () => {
  vi.useFakeTimers();
  const { cluster, databases } = await arrange([]);
  const created = databases.create("db", { q: 8 }).catch((error) => error);
  for (const node of NODES) {
    await vi.advanceTimersByTimeAsync(700);
    cluster.live.push(node);
    cluster.changes.notify();
  }
  expect(await created).toMatchObject({ name: "db" });
  expect((await databases.get("db")).nodes.toSorted()).toEqual(NODES);
});

test.each([
  ["one node is down", NODES.slice(1), 300, undefined],
  ["every node is down", [], 4000, "service_unavailable"],
])("a creation's wait is bounded when %s", async (_when, live, waitMs, code) => {
  vi.useFakeTimers();
  const { databases } = await arrange(live);
  const ended = vi.fn();
  databases.create("db", {}).then(
    () => ended(undefined),
    (error) => ended(error.code),
  );
  await vi.advanceTimersByTimeAsync(waitMs);
  expect(ended).toHaveBeenCalledWith(code);
});

test("of two racing changes of settings, the second is checked against what the first made", async () => {
  const { databases } = await arrange();
  await databases.create("db", {});
  const db = await databases.get("db");
  const check = ({ settings }) => {
    if (settings.security === "closed") throw new Error("refused");
  };
  const outcomes = await Promise.allSettled(
    ["closed", "open"].map((security) => databases.configure(db, { security }, check)),
  );
  expect(outcomes.map(({ status }) => status)).toEqual(["fulfilled", "rejected"]);
  expect((await databases.get("db")).settings.security).toBe("closed");
});

test("neither a change of settings nor a deletion reaches a database's successor", async () => {
  const { catalog, databases } = await arrange();
  await databases.create("db", {});
  const db = await databases.get("db");
  const successor = { ...db, uuid: "successor" };
  const drop = catalog.drop.bind(catalog);
  catalog.drop = (record) => catalog.update("db", () => successor).then(() => drop(record));

  await expect(databases.drop("db")).rejects.toMatchObject({ code: "not_found" });
  await expect(databases.configure(db, { revsLimit: 7 })).rejects.toMatchObject({ code: "not_found" });
  expect(await databases.get("db")).toEqual(successor);
});
