// Runs `shardfeed backup` and `shardfeed restore` in a test, and stops them at a chosen request.
import { once } from "node:events";
import { readdirSync } from "node:fs";
import { createServer, request } from "node:http";
import { join } from "node:path";
import { expect, onTestFinished } from "vitest";
import { useProcess } from "./fixtures.js";
import { shardfeed } from "./processes.js";
import { ADMIN } from "./shared-cluster.js";

/** @import { IncomingMessage, ServerResponse } from "node:http" */

/** @param {string} url */
export function commandsFor(url) {
  /** @param {string[]} args */
  const start = (...args) => useProcess(shardfeed(args, { env: { SHARDFEED_URL: url, SHARDFEED_ADMIN: ADMIN } }));
  /** @param {string[]} args */
  const run = (...args) => start(...args).ended();
  /**
   * Resolves with what a command prints with `--json`. It must succeed.
   * @param {string[]} args
   */
  async function results(...args) {
    const { code, stdout, stderr } = await run(...args, "--json");
    expect(code, stderr).toBe(0);
    const lines = stdout.trim().split("\n");
    return lines.map((line) => ({ ...JSON.parse(line), stderr }));
  }
  /** @param {string[]} args */
  const result = async (...args) => (await results(...args))[0];
  return { start, run, results, result };
}

/**
 * An HTTP proxy that holds back the requests whose method and path match, from the `nth` on, until `release`.
 * @param {string} url
 * @param {RegExp} pattern
 */
export async function useGate(url, pattern, nth = 1) {
  /** @type {(() => void)[] | undefined} */
  let held = [];
  let matches = 0;
  /** @type {(req: IncomingMessage, res: ServerResponse) => void} */
  function forward(req, res) {
    const { method, headers } = req;
    const outgoing = request(url, { method, headers, path: req.url, agent: false }, (answer) => {
      answer.on("error", () => res.destroy()).pipe(res.writeHead(answer.statusCode ?? 502, answer.headers));
    });
    req.pipe(outgoing.on("error", () => res.destroy()));
  }
  const server = createServer((req, res) => {
    if (held && pattern.test(`${req.method} ${req.url}`) && ++matches >= nth) held.push(() => forward(req, res));
    else forward(req, res);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => server.close().closeAllConnections());
  const { port } = /** @type {import("node:net").AddressInfo} */ (server.address());
  return {
    ...commandsFor(`http://127.0.0.1:${port}`),
    reached: () => expect.poll(() => held?.length).toBeGreaterThan(0),
    release() {
      for (const go of held ?? []) go();
      held = undefined;
    },
  };
}

/**
 * The names in a directory, sorted.
 * @param {string[]} path
 */
export const namesIn = (...path) => readdirSync(join(...path)).sort();
