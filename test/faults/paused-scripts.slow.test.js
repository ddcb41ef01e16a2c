// Time for which a coordinator was paused does not count against a script.
import { setTimeout as sleep } from "node:timers/promises";
import { LIMITS } from "@shardfeed/core";
import { expect, test } from "vitest";
import { COORDINATOR, until } from "../support/cluster.js";
import { sharedCluster } from "../support/shared-cluster.js";

/** Spins for half a second on the wall, so that the pause finds it running. */
const SLOW = "function () { log('begun'); for (var end = Date.now() + 500; Date.now() < end; ); return true; }";

test("a coordinator that is paused for longer than a script may run blames no validator, and creates a database", async () => {
  const cluster = await sharedCluster();
  const { http } = cluster;
  await http.put("/db", undefined, { q: 1 });
  await http.put("/db/_design/app", { validate_doc_update: SLOW });
  // A script's log is written when its turn ends, and by then the next document's turn is due.
  const written = http.post("/db/_bulk_docs", { docs: [{}, {}, {}] });
  await until(() => cluster.output(COORDINATOR).includes("begun"));

  cluster.freeze(COORDINATOR);
  const created = http.put("/new");
  await sleep(LIMITS.scriptMsMax + 200);
  cluster.thaw(COORDINATOR);

  expect((await written).body).toMatchObject([{ ok: true }, { ok: true }, { ok: true }]);
  expect((await created).status).toBe(201);
  expect((await http.read("/new")).cluster.n).toBe(3);
  expect((await http.put("/new/doc", {}, { w: 3 })).status).toBe(201);
});
