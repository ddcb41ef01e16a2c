// The HTTP client of the commands, against a server that refuses a request before it has read the body.
import { once } from "node:events";
import { createServer } from "node:http";
import { expect, onTestFinished, test } from "vitest";
import { Client } from "../dist/client/client.js";

test("a body in pieces that is refused early does not leave its connection open", async () => {
  const server = createServer({ keepAliveTimeout: 600_000 }, (_, res) =>
    res.writeHead(429).end('{"error":"too_many_requests","reason":"Later."}'),
  );
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close().closeAllConnections());
  const closed = once(server, "connection").then(([socket]) => new Promise((done) => socket.on("close", done)));
  const client = new Client({ url: `http://127.0.0.1:${server.address().port}`, ca: undefined });
  const pieces = Array(1000).fill(Buffer.alloc(256 * 1024));
  const headers = { "content-length": pieces.length * pieces[0].length };

  const sent = client.json("POST", "/db", { stream: () => pieces, headers, silenceMs: 0 });

  await expect(sent).rejects.toMatchObject({ status: 429 });
  await closed;
});
