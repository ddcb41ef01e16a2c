// Data of a version that this program does not know is refused by name, and left as it is.
import { CATALOG_VERSION, Catalog, openEmbeddedStore } from "@shardfeed/catalog";
import { openLevelStore } from "@shardfeed/node";
import { expect, test } from "vitest";
import { NODE_KEYS, STORAGE_VERSION } from "../../packages/node/dist/storage/keys.js";
import { useDir, usePorts, useProcess } from "../support/fixtures.js";
import { shardfeed } from "../support/processes.js";

test.each([STORAGE_VERSION - 1, STORAGE_VERSION + 1])("a node's storage of version %i", async (version) => {
  const [dir, [port]] = [useDir(), await usePorts(1)];
  const identity = JSON.stringify({ version, name: "node1" });
  const store = await openLevelStore(dir);
  await store.write(new Map([[NODE_KEYS.identity, identity]]));
  await store.close();

  const args = ["node", "--name", "node1", "--dir", dir, "--port", port];
  const node = useProcess(shardfeed(args, { env: { SHARDFEED_SECRET: "secret" } }));
  await node.ended();
  expect(node.stderr).toContain(`storage version ${version}, and this program reads version ${STORAGE_VERSION}`);
  const after = await openLevelStore(dir);
  expect(after.get(NODE_KEYS.identity)).toBe(identity);
  await after.close();
});

test("a catalog of a later version", async () => {
  const store = await openEmbeddedStore(useDir());
  await store.swap([{ key: "version", from: undefined, to: String(CATALOG_VERSION + 1) }]);
  await expect(Catalog.open(store)).rejects.toThrow(
    `version ${CATALOG_VERSION + 1}, and this program reads version ${CATALOG_VERSION}`,
  );
});
