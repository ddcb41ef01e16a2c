// Vitest's global setup. It joins the built command and its libraries into a few files, from which test clusters start.
//
// A test run starts several hundred servers, and each would spend half of its start-up finding and reading modules one
// by one. The bundle holds the same code. The tests of the command itself, the packaging tests, the chaos run and the
// benchmark start the files that are shipped. With TEST_UNBUNDLED=1 every cluster does, which gives better stack traces.
import { symlinkSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { build } from "rolldown";
import { BIN, makeTempDir, ROOT, removeTempDir } from "./processes.js";

/** These load native addons, which they look for beside their own files. */
const NATIVE = ["level", "@node-rs/crc32", "msgpackr-extract", "bufferutil", "utf-8-validate"];

/**
 * Lets a module find the files that lie beside its original, such as the sandbox's worker and the page.
 * @type {import("rolldown").Plugin}
 */
const keepLocations = {
  name: "keep-locations",
  transform: {
    filter: { code: "import.meta.url" },
    handler: (code, path) => code.replaceAll("import.meta.url", JSON.stringify(pathToFileURL(path))),
  },
};

/** Leaves the path of the bundled command in `TEST_BUNDLE`, and resolves with the teardown. */
export default async function bundle() {
  if (process.env.TEST_UNBUNDLED) return undefined;
  const dir = makeTempDir();
  symlinkSync(join(ROOT, "node_modules"), join(dir, "node_modules"));
  await build({
    input: BIN,
    platform: "node",
    external: NATIVE,
    treeshake: false,
    plugins: [keepLocations],
    logLevel: "silent",
    output: { dir, entryFileNames: "shardfeed.mjs", chunkFileNames: "[name]-[hash].mjs", keepNames: true },
  });
  process.env.TEST_BUNDLE = join(dir, "shardfeed.mjs");
  return () => removeTempDir(dir);
}
