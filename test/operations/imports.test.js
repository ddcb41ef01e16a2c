// The check of imports that CI runs, tried on small trees of source files.
import { mkdirSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { useDir } from "../support/fixtures.js";
import { Process, ROOT } from "../support/processes.js";

/** Runs the check on one package, whose `files` map paths within `src` to their text. */
function check(name, files) {
  const packages = useDir();
  for (const [path, text] of Object.entries(files)) {
    const file = join(packages, name, "src", path);
    mkdirSync(dirname(file), { recursive: true });
    writeFileSync(file, text);
  }
  return new Process(process.execPath, [join(ROOT, ".ci/check-imports.js"), packages]).ended();
}

test.each([
  ["node", 'import { a } from "@shardfeed/wire";', 0, /^$/],
  ["node", 'import type { A } from "@shardfeed/catalog";', 1, /node may import only/],
  ["wire", 'export * from "@shardfeed/node";', 1, /wire may import only/],
  ["coordinator", 'await import("@shardfeed/node");', 1, /coordinator may import only/],
  ["catalog", 'import "../../wire/src/index.js";', 1, /outside the package/],
  ["core", 'import { readFile } from "node:fs/promises";', 1, /no I\/O/],
  ["client", 'import { once } from "node:events";', 1, /runs in browsers/],
  ["extra", "", 1, /no place in the design/],
])("the import check on %s with `%s` exits with %i", async (name, source, code, message) => {
  expect(await check(name, { "index.ts": source })).toMatchObject({ code, stderr: expect.stringMatching(message) });
});

test.each([
  'import { b } from "../b.js";',
  'import type {\n  B,\n} from "../b.js";',
  'export * from "../b.js";',
  'const b = await import("../b.js");',
  'type B = typeof import("../b.js");',
])("a circle that is closed by %j is printed, without the file that leads into it", async (closingImport) => {
  const files = {
    "a.ts": 'import "./b.js";',
    "b.ts": 'import "./deep/c.js";',
    "deep/c.ts": 'import "./d.js";',
    "deep/d.ts": closingImport,
  };
  expect(await check("node", files)).toMatchObject({
    code: 1,
    stderr: "node/src has an import circle: b.ts -> deep/c.ts -> deep/d.ts -> b.ts\n",
  });
});

test("two ways to the same file are not a circle", async () => {
  const files = {
    "a.ts": 'import "./b.js";\nimport "./c.js";',
    "b.ts": 'import "./d.js";',
    "c.ts": 'import "./d.js";',
    "d.ts": "",
  };
  expect(await check("node", files)).toMatchObject({ code: 0, stderr: "" });
});
