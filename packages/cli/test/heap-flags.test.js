// The V8 flags that the command gives its own process, and that `cluster` gives its nodes.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { announcementOf, useDir, useProcess } from "../../../test/support/fixtures.js";
import { shardfeed } from "../../../test/support/processes.js";

const ALWAYS = ["--heap-growing-percent=40", "--no-allocation-site-pretenuring"];
const CASES = [
  ["", [...ALWAYS, "--max-semi-space-size=8"]],
  ["--max-semi-space-size=32", ALWAYS],
];

test.each(CASES)("with NODE_OPTIONS=%j, a node is started with %j", async (NODE_OPTIONS, flags) => {
  const args = ["cluster", "--dir", useDir(), "--port", 0, "--nodes", 1];
  const cluster = useProcess(shardfeed(args, { env: { NODE_OPTIONS } }));
  const { pids } = await announcementOf(cluster);

  process.kill(pids.node1, "SIGKILL");
  const [, command] = await cluster.printed(/node1 was killed.*\n(.+)\n/);

  expect(command.match(/--(?:[\w-]+=\d+|no-[\w-]+)/g).toSorted()).toEqual(
    [...flags, "--initial-old-space-size=36"].toSorted(),
  );
});

test.each(CASES)("with NODE_OPTIONS=%j, the command replaces its shell with Node and %j", async (given, flags) => {
  const preload = join(useDir(), "print.cjs");
  writeFileSync(preload, "console.log(JSON.stringify({ pid: process.pid, flags: process.execArgv.toSorted() }));");
  const env = { NODE_OPTIONS: `${given} --require ${JSON.stringify(preload)}` };

  const command = useProcess(shardfeed(["--version"], { asCommand: true, env }));

  const [line] = await command.printed(/\{.*\}/);
  expect(JSON.parse(line)).toEqual({ pid: command.pid, flags: [...flags, "--initial-old-space-size=48"].toSorted() });
  expect((await command.ended()).code).toBe(0);
});
