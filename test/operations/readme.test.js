// Runs the README's walk-through, with the commands taken from the page itself.
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { idsOf, makeIds, prefixOf } from "../support/database.js";
import { announcementOf, useDir, useProcess } from "../support/fixtures.js";
import { ROOT, run, shardfeed } from "../support/processes.js";
import { hasProgram } from "../support/programs.js";

const README = readFileSync(join(ROOT, "README.md"), "utf8");
const SEPARATOR = "-- next block --";
const canRun = ["bash", "curl"].every((program) => hasProgram(program, "the README's walk-through"));

test.runIf(canRun)("the walk-through does what it says", async () => {
  const cwd = useDir();
  const cluster = useProcess(shardfeed(["cluster", "--port", 0], { cwd }));
  const { url } = await announcementOf(cluster);
  const section = README.split(/^## /m).find((text) => text.startsWith("Walk-through"));
  const blocks = [...section.matchAll(/^```sh\n(.*?)^```/gms)].map(([, commands]) => commands);
  // The port is the one change: the usual one may be in use.
  const script = blocks.join(`echo '${SEPARATOR}'\n`).replace("http://127.0.0.1:5984", url);
  expect(script.match(/https?:\/\/[^/]+/g)).toEqual([url]);

  const output = await run("bash", ["-euo", "pipefail", "-c", script], { cwd, env: { no_proxy: "127.0.0.1" } });

  const [created, ten, feed, decoded, two, , resumed] = output.split(SEPARATOR);
  const linesOf = (text) =>
    text
      .trim()
      .split("\n")
      .map((line) => JSON.parse(line));
  const [answer, { shards }] = linesOf(created);
  expect(answer).toEqual({ ok: true });
  expect(Object.values(shards).map((nodes) => nodes.length)).toEqual([3, 3, 3, 3]);
  expect(idsOf(linesOf(ten))).toEqual(makeIds("doc", 10));
  const { results } = JSON.parse(feed);
  expect(idsOf(results)).toEqual(makeIds("doc", 10));
  expect(results.map((row) => prefixOf(row.seq))).toEqual([1, 2, 3, 4, 5, 6, 7, 8, 9, 10]);
  const { ranges } = JSON.parse(decoded);
  expect(ranges.map(({ range }) => range)).toEqual(Object.keys(shards));
  expect(idsOf(linesOf(two))).toEqual(["doc11", "doc12"]);
  await cluster.printed(new RegExp(`${ranges[0].node} was killed`));
  expect(idsOf(JSON.parse(resumed).results)).toEqual(["doc11", "doc12"]);
});

test("every page that the README links to exists", () => {
  const pages = [...README.matchAll(/\]\((docs\/[^)#]+)/g)].map(([, path]) => path);
  expect(pages).not.toEqual([]);
  expect(pages.filter((path) => !existsSync(join(ROOT, path)))).toEqual([]);
});
