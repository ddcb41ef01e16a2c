import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { useDir } from "../support/fixtures.js";
import { Process, ROOT } from "../support/processes.js";

test.each([
  ["node", 'import { a } from "@shardfeed/wire";', 0, /^$/],
  ["node", 'import type { A } from "@shardfeed/catalog";', 1, /node may import only/],
  ["wire", 'export * from "@shardfeed/node";', 1, /wire may import only/],
  ["coordinator", 'await import("@shardfeed/node");', 1, /coordinator may import only/],
  ["catalog", 'import "../../wire/src/index.js";', 1, /outside the package/],
  ["core", 'import { readFile } from "node:fs/promises";', 1, /no I\/O/],
  ["extra", "", 1, /no place in the design/],
])("the import check on %s with `%s` exits with %i", async (name, source, code, complaint) => {
  const packages = useDir();
  mkdirSync(join(packages, name, "src"), { recursive: true });
  writeFileSync(join(packages, name, "src/index.ts"), source);

  const result = await new Process(process.execPath, [join(ROOT, ".ci/check-imports.js"), packages]).ended();

  expect(result).toMatchObject({ code, stderr: expect.stringMatching(complaint) });
});
