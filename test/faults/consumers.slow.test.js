// One round of the consumers' scenario, whose own checks compare the table with the database after each stage.
import { expect, test } from "vitest";
import { playConsumers } from "../chaos/consumers/scenario.js";

test("workers keep a fenced table exact while they, a node and the coordinator die and poison goes by", async () => {
  const { calm, total, docs } = await playConsumers({ rounds: 1, documents: 100, rowsPerStep: 60 });
  expect(calm).toMatchObject({ repeated: 0, removed: 1 });
  expect(total).toMatchObject({ killed: 2, frozen: 1, sharedFences: 0 });
  expect(total.deletions).toBeGreaterThan(0);
  expect(docs.get("poison0")).toMatchObject({ mended: true });
});
