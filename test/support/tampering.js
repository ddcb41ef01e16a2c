// Changes a stopped node's keys through its own store, so that every checksum is right and only the meaning is wrong.
import { openLevelStore } from "@shardfeed/node";
import { readAll } from "../../packages/node/dist/storage/store.js";

/**
 * One copy's keys, without their slot.
 * @typedef {object} StoredCopy
 * @property {(letter: string, part?: string) => Promise<[key: string, value: string]>} find The first key of a kind that
 *   has `part` in it or in its value.
 * @property {(key: string, value: string | Uint8Array | undefined) => Promise<void>} set Undefined deletes the key.
 * @property {(members: object) => Promise<void>} setState Changes members of the copy's record of itself.
 */

/**
 * Stops a node, lets `change` at its copies of the first range of each database, and starts it again.
 * @param {import("./cluster.js").Cluster} cluster
 * @param {string} node
 * @param {(copyOf: (db: string, local?: boolean) => StoredCopy) => Promise<unknown>} change
 */
export async function tamper(cluster, node, change) {
  await cluster.kill(node);
  const store = await openLevelStore(cluster.dirOf(node));
  try {
    const records = (await readAll(store, "~database.")).map(([, text]) => JSON.parse(text));
    await change((db, local = false) => {
      const stateKey = `~copy.${records.find(({ name }) => name === db).uuid}/0${local ? "/local" : ""}`;
      const state = JSON.parse(store.get(stateKey) ?? "");
      return {
        async find(letter, part = "") {
          const found = (await readAll(store, `${state.slot}.${letter}`)).find((pair) => pair.join().includes(part));
          if (!found) throw new Error(`${db} has no key ${letter} with ${part}`);
          return [letter + found[0], found[1]];
        },
        set: (key, value) => store.write(new Map([[`${state.slot}.${key}`, value]])),
        setState: (members) => store.write(new Map([[stateKey, JSON.stringify({ ...state, ...members })]])),
      };
    });
  } finally {
    await store.close();
  }
  await cluster.start(node);
}
