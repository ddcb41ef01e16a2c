// How long a coordinator keeps an idle connection open.
import { once } from "node:events";
import { createServer } from "node:http";
import { connect } from "node:net";
import { expect, onTestFinished, test } from "vitest";
import { acceptRawUrls } from "../../packages/http/dist/server/connections.js";
import { Client } from "../support/client.js";
import { announcementOf, useDir, usePorts, useProcess } from "../support/fixtures.js";
import { shardfeed } from "../support/processes.js";
import { until } from "../support/until.js";

const keepAliveOf = async (url) => (await new Client(url).get("/_uuids")).headers["keep-alive"];

async function coordinator(flags, env) {
  const [node] = await usePorts(1);
  const args = ["coordinator", "--dir", useDir(), "--port", 0, "--node", `a=127.0.0.1:${node}`, ...flags];
  return useProcess(shardfeed(args, { env: { SHARDFEED_SECRET: "a secret for this test", ...env } }));
}

test.each([
  [65, [], {}],
  [620, ["--keep-alive-seconds", "620"], { SHARDFEED_KEEP_ALIVE_SECONDS: "7" }],
  [7, [], { SHARDFEED_KEEP_ALIVE_SECONDS: "7" }],
])("a coordinator keeps an idle connection for %i s", async (seconds, flags, env) => {
  const [, url] = await (await coordinator(flags, env)).printed(/listening on (\S+)\n/);
  expect(await keepAliveOf(url)).toBe(`timeout=${seconds}`);
});

test("`cluster` takes the flag too", async () => {
  const args = ["cluster", "--dir", useDir(), "--port", 0, "--nodes", 1, "--keep-alive-seconds", 620];
  const { url } = await announcementOf(useProcess(shardfeed(args)));
  expect(await keepAliveOf(url)).toBe("timeout=620");
});

test.each(["0", "86401"])("%s seconds are refused, with the range", async (value) => {
  const child = await coordinator(["--keep-alive-seconds", value]);
  await child.ended();
  expect(child.output).toMatch(/from 1 to 86400/);
});

test("a connection that has yet to be used is kept as long", async () => {
  const delays = [];
  const server = createServer({ keepAliveTimeout: 620_000 });
  const after = (delayMs) => {
    delays.push(delayMs);
    return () => {};
  };
  acceptRawUrls(server, { env: { after }, shutdown: { listen: () => () => {} } });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const socket = connect(server.address().port, "127.0.0.1");
  onTestFinished(() => {
    socket.destroy();
    server.close();
  });
  await until(() => delays.length > 0);
  expect(delays).toEqual([620_000]);
});
