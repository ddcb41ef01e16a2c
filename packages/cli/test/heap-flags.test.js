// The V8 flags that `cluster` gives its nodes, as seen in the command that it prints for a node that died.
import { expect, test } from "vitest";
import { announcementOf, useDir, useProcess } from "../../../test/support/fixtures.js";
import { shardfeed } from "../../../test/support/processes.js";

test.each([
  ["", ["--heap-growing-percent=40", "--max-semi-space-size=8"]],
  ["--max-semi-space-size=32", ["--heap-growing-percent=40"]],
])("with NODE_OPTIONS=%j, a node is started with %j", async (NODE_OPTIONS, flags) => {
  const args = ["cluster", "--dir", useDir(), "--port", 0, "--nodes", 1];
  const cluster = useProcess(shardfeed(args, { env: { NODE_OPTIONS } }));
  const { pids } = await announcementOf(cluster);

  process.kill(pids.node1, "SIGKILL");
  const [, command] = await cluster.printed(/node1 was killed.*\n(.+)\n/);

  expect(command.match(/--[\w-]+=\d+/g)).toEqual(flags);
});
