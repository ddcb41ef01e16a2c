// What a command loads as it starts, which is most of the cost of a small backup.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { expect, test } from "vitest";
import { useDir } from "../../../test/support/fixtures.js";
import { shardfeed } from "../../../test/support/processes.js";

const PRINT_LOADS = `import { writeSync } from "node:fs";
export function load(url, context, next) {
  writeSync(1, url + "\\n");
  return next(url, context);
}`;

test.each([[["backup", "db"]], [["restore"]]])("%j loads only the basics of core", async (args) => {
  const dir = useDir();
  const hooks = join(dir, "hooks.mjs");
  writeFileSync(hooks, PRINT_LOADS);
  const env = { NODE_OPTIONS: `--loader ${pathToFileURL(hooks)}` };

  // The URL is refused once the command has been loaded.
  const { stdout, stderr } = await shardfeed([...args, dir, "--url", "none"], { env }).ended();

  expect(stderr).toContain("--url must be a URL");
  expect(stdout).toContain("/core/dist/basics.js");
  expect(stdout).not.toContain("/core/dist/index.js");
});
