// Runs `shardfeed mirror`, and puts a proxy before a cluster that poses as CouchDB or Cloudant, faults included.
import { once } from "node:events";
import { createServer } from "node:http";
import { buffer } from "node:stream/consumers";
import { onTestFinished } from "vitest";
import { useProcess } from "./fixtures.js";
import { shardfeed } from "./processes.js";

/**
 * @import { IncomingHttpHeaders, OutgoingHttpHeaders } from "node:http"
 * @import { Client } from "./client.js"
 * @import { Environment } from "./processes.js"
 * @typedef {{ method: string, path: string, url: string, headers: IncomingHttpHeaders, body: Buffer }} Request
 * @typedef {{ status: number, headers?: OutgoingHttpHeaders, body: unknown }} Reply A Buffer is sent as it is.
 * @typedef {(request: Request, forward: () => Promise<Reply>) => Reply | undefined | Promise<Reply | undefined>} Rule
 *   Answers a request in the cluster's place, or returns undefined to let it pass.
 */

/**
 * The URL of `path` on a server, with the client's credentials.
 * @param {{ url: string, auth?: string | undefined }} server
 */
export const urlOf = ({ url, auth }, path = "") => url.replace("//", auth ? `//${auth}@` : "//") + path;

/**
 * Starts a mirror that ends with the test.
 * @param {string[]} args
 * @param {Environment} [env]
 */
export function startMirror(args, env) {
  const inherited = Object.keys(process.env).filter((name) => /^SHARDFEED_(SOURCE|TARGET)_/.test(name));
  const clean = Object.fromEntries(inherited.map((name) => [name, undefined]));
  return useProcess(shardfeed(["mirror", ...args], { env: { ...clean, ...env } }));
}

/**
 * Runs a mirror with `--json` to its end.
 * @param {string[]} args
 * @param {Environment} [env]
 */
export async function runMirror(args, env) {
  const { code, stdout, stderr } = await startMirror([...args, "--json"], env).ended();
  const lines = stdout.split("\n").flatMap((line) => (line ? [JSON.parse(line)] : []));
  return { code, stderr, findings: lines.filter((line) => line.db), summary: lines.find((line) => !line.db) };
}

/** @type {(status: number, error: string, headers?: OutgoingHttpHeaders) => Reply} */
export const refusal = (status, error, headers = {}) => ({ status, headers, body: { error, reason: `${error}.` } });

/** @type {Rule} */
export function likeCouchDb({ path, body }) {
  if (path === "/") return { status: 200, body: { couchdb: "Welcome", vendor: { name: "Apache" } } };
  return /\\ud83d"|1e400/.test(body.toString()) ? refusal(400, "bad_request") : undefined;
}

/**
 * Starts a proxy for this test. It forwards as the user of `http` whatever has credentials, and the rest as a stranger.
 * @param {Client} http
 * @param {Rule[]} rules The first that answers wins. A test may change the list that is returned.
 */
export async function useFront(http, ...rules) {
  /** @type {Request[]} */
  const requests = [];
  /** @type {(request: Request) => Promise<Reply>} */
  const forward = async ({ method, url, headers, body }) => {
    const { authorization, cookie, host: _host, "transfer-encoding": _encoding, ...rest } = headers;
    const sent = { headers: authorization || cookie ? rest : { ...rest, authorization: "" }, body };
    const response = await http.open(method, url, sent);
    const type = { "content-type": response.headers["content-type"] ?? "application/json" };
    return { status: response.statusCode ?? 0, headers: type, body: await buffer(response) };
  };
  /** @type {(request: Request) => Promise<Reply>} */
  const answer = async (request) => {
    requests.push(request);
    for (const rule of [...rules]) {
      const reply = await rule(request, () => forward(request));
      if (reply) return reply;
    }
    return forward(request);
  };
  const server = createServer((incoming, outgoing) => {
    const { method = "", url = "", headers } = incoming;
    buffer(incoming)
      .then((body) => answer({ method, url, path: url.split("?")[0], headers, body }))
      .then(({ status, headers, body }) => {
        outgoing.writeHead(status, { "content-type": "application/json", ...headers });
        outgoing.end(Buffer.isBuffer(body) ? body : JSON.stringify(body));
      })
      .catch(() => outgoing.destroy());
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => server.close().closeAllConnections());
  const { port } = /** @type {import("node:net").AddressInfo} */ (server.address());
  return { url: `http://127.0.0.1:${port}`, auth: http.auth, rules, requests };
}
