// The docs must list every flag and environment variable that the commands read.
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { buildProgram } from "../../packages/cli/dist/program.js";
import { ROOT } from "../support/processes.js";

const optionsOf = (command) => command.commands.flatMap((each) => [...each.options, ...optionsOf(each)]);

test("the configuration reference and the tools' page have every flag and variable", () => {
  const source = join(ROOT, "packages/cli/src");
  const files = readdirSync(source, { recursive: true }).filter((file) => file.endsWith(".ts"));
  const variables = files.flatMap(
    (file) => readFileSync(join(source, file), "utf8").match(/SHARDFEED_\w*[A-Z]\b/g) ?? [],
  );
  const flags = optionsOf(buildProgram("0")).flatMap(({ long, envVar }) => (envVar ? [long, envVar] : [long]));
  const pages = ["reference/configuration", "guides/tools"].map((page) =>
    readFileSync(join(ROOT, `docs/${page}.md`), "utf8"),
  );
  const documented = pages.join("").match(/(?<=`)[\w-]+/g);

  expect(flags).toContain("--dir");
  expect([...flags, ...variables].filter((name) => !documented.includes(name))).toEqual([]);
});
