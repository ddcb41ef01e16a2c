// The protocol floor in the catalog: it only rises, survives a restore, and keeps older programs out.
import { Catalog, LocalStore } from "@shardfeed/catalog";
import { NO_MEMBERS, PROTOCOL } from "@shardfeed/core";
import { expect, test } from "vitest";
import { planRepairs } from "../dist/reconcile.js";

const nothing = async () => {};
const createStore = (entries) => new LocalStore(new Map(Object.entries(entries)), nothing, nothing);

test("the floor never falls", async () => {
  const store = createStore({});
  const catalog = await Catalog.open(store);
  await catalog.updateMembership((now) => ({ ...now, floor: 2 }));

  await catalog.updateMembership((now) => ({ ...now, floor: 1 }));
  await catalog.adoptMembership({ ...NO_MEMBERS, version: 7 });
  // Release 0.1.0 rewrites the members like this, without the floor.
  const to = JSON.stringify({ ...NO_MEMBERS, version: 8 });
  await store.swap([{ key: "members", from: store.entries.get("members"), to }]);

  expect(catalog.membership).toMatchObject({ version: 8, floor: 2 });
  expect(store.entries.get("version")).toBe("2");
});

test("a node's floor is adopted, though its record of the members is older", async () => {
  const catalog = await Catalog.open(createStore({ members: JSON.stringify({ ...NO_MEMBERS, version: 5 }) }));
  await catalog.adoptMembership({ ...NO_MEMBERS, version: 3, floor: 2 });
  expect(catalog.membership).toMatchObject({ version: 5, floor: 2 });
});

test("an etcd that was restored to before the floor gets it back", () => {
  const known = new Map(Object.entries({ version: "2", floor: "2" }));
  expect(planRepairs(new Map([["version", "1"]]), known)).toEqual([...known]);
  expect(planRepairs(known, new Map([["version", "1"]]))).toEqual([]);
});

test("a catalog whose floor is above this program's protocol is refused", async () => {
  await expect(Catalog.open(createStore({ version: "2", floor: String(PROTOCOL + 1) }))).rejects.toThrow(
    `this program speaks protocol ${PROTOCOL}, and the cluster needs protocol ${PROTOCOL + 1}`,
  );
});
