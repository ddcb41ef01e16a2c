// Records and stores for the catalog's tests.
import { LocalStore, openEtcdStore } from "@shardfeed/catalog";
import { expect, onTestFinished } from "vitest";
import { realEnv } from "../../cli/dist/server/env.js";

export function recordOf(name, version = 1) {
  return { name, uuid: `uuid-${name}`, version, createdAt: 1, nodes: ["a", "b", "c"], placement: [["a", "b", "c"]] };
}

export async function set(store, key, to) {
  expect(await store.swap([{ key, from: store.entries.get(key), to }])).toBe(true);
}

/** `disk` stands for the coordinator's directory. The store's `logged` has the messages of its log. */
export async function useEtcdStore({ disk = new Map(), ...options }) {
  const logged = [];
  const record = (_fields, message) => logged.push(message);
  const env = { ...realEnv("test", "silent"), log: { debug: record, info: record, warn: record, error: record } };
  const done = async () => {};
  const store = await openEtcdStore({ env, local: new LocalStore(disk, done, done), ...options });
  onTestFinished(() => store.close());
  return Object.assign(store, { logged });
}
