// Damaged requests to every route never cause a server error.
import { expect, test } from "vitest";
import { useCluster } from "../../support/fixtures.js";
import { samplesOn } from "../../support/samples.js";
import { mutateJson, mutateText, ROUNDS, seeded, TIMEOUT_MS } from "./mutate.js";

const OPTIONS = [
  "rev",
  "since",
  "limit",
  "keys",
  "key",
  "open_revs",
  "atts_since",
  "filter",
  "channels",
  "ranges",
  "w",
  "__proto__",
];
const HEADERS = [
  "content-type",
  "content-encoding",
  "accept",
  "range",
  "if-match",
  "destination",
  "cookie",
  "last-event-id",
];
/** Without an address, so that no damage can make the coordinator call one. */
const OF_MEMBERS = [
  ["PUT", ""],
  ["DELETE", ""],
  ["POST", "/drain"],
  ["POST", "/replace"],
].map(([method, verb]) => [method, "", `/_cluster/nodes/absent${verb}`, { body: { accept_loss: false } }]);

function damage(random, path, { body, query = {}, headers = {} } = {}) {
  const oneOf = (given, names) => {
    const name = random.pick(random.chance(0.6) && Object.keys(given).length > 0 ? Object.keys(given) : names);
    return [
      name,
      mutateText(random, String(Object.hasOwn(given, name) ? given[name] : random.pick(["1", '["1-a"]', "1-a"]))),
    ];
  };
  const sendable = (text) => text.toWellFormed().replace(/[^!-~]/gu, encodeURIComponent);
  if (body !== undefined && random.chance(0.6)) {
    return [
      path,
      { query, headers, body: typeof body === "string" ? mutateText(random, body) : mutateJson(random, body) },
    ];
  }
  if (random.chance(0.3)) return [`/${sendable(mutateText(random, path.slice(1)))}`, { body, query, headers }];
  if (random.chance(0.7)) return [path, { body, headers, query: [...Object.entries(query), oneOf(query, OPTIONS)] }];
  const [name, value] = oneOf(headers, HEADERS);
  return [path, { body, query, headers: { ...headers, [name]: sendable(value) } }];
}

test("damaged requests get answers that blame the request", { timeout: TIMEOUT_MS }, async () => {
  const cluster = await useCluster({ nodes: 1, admin: "admin:secret" });
  const random = seeded();
  const statuses = new Set();
  for (let round = 0; round < ROUNDS; round++) {
    const samples = [...(await samplesOn(cluster.http, `db${round}`)), ...OF_MEMBERS];
    for (const [method, , ...request] of samples) {
      // Node's client would send the body of a DELETE without its length.
      if (method === "DELETE" && request[1]) request[1] = { ...request[1], body: undefined };
      for (let count = 0; count < 10; count++) {
        const [path, options] = damage(random, ...request);
        const { status, text } = await cluster.http.request(method, path, options);
        statuses.add(status);
        expect.soft(status < 500 || status === 501, `${method} ${path} ${JSON.stringify(options)}: ${text}`).toBe(true);
      }
    }
  }
  expect([...statuses]).toEqual(expect.arrayContaining([200, 201, 400, 404]));
  expect(cluster.output()).not.toMatch(/request failed|could not handle/);
});
