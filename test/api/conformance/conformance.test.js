// Runs every conformance case on one cluster, and checks that the runner notices a wrong answer.
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { GROUPS } from "./cases/index.js";
import { startServer } from "./own-server.js";
import { ABSENT, only, unordered } from "./patterns.js";
import { CASE_TIMEOUT_MS, runCase } from "./run-case.js";

// The runner's own timeout must come first, because it says which step hung. Cleaning up may take as long again.
const OPTIONS = { concurrent: true, timeout: 2 * CASE_TIMEOUT_MS };

let server;
beforeAll(async () => {
  server = await startServer();
});
afterAll(() => server?.cluster.stop());

for (const [group, cases] of Object.entries(GROUPS)) {
  describe(group, OPTIONS, () => {
    for (const [title, steps] of Object.entries(cases)) test(title, () => runCase(server.url, steps));
  });
}

describe("the runner fails a case", OPTIONS, () => {
  test.each([
    [{ get: "b" }, "status: expected 200, got 404"],
    [{ get: "b", fails: "404 gone" }, "json.error: expected 'gone', got 'not_found'"],
    [{ get: "a", json: { n: ABSENT } }, "json.n: expected absent, got 1"],
    [{ get: "a", json: only({ _id: "a", n: 1 }) }, "json: expected only({ _id: 'a', n: 1 }), got {"],
    [{ get: "a", responseHeaders: { etag: /^W/ } }, "headers.etag: expected /^W/, got"],
    [{ get: "_changes", ids: [] }, "ids: expected [], got [ 'a' ]"],
    [{ get: "_changes", ids: unordered(["b"]) }, "ids: expected unordered([ 'b' ]), got [ 'a' ]"],
    [{ get: "a", takesMs: 10 * CASE_TIMEOUT_MS }, "expected an end after at least"],
    [[{ open: "_changes?feed=continuous" }, { rows: [{ id: "b" }] }], "rows.0.id: expected 'b', got 'a'"],
    [[{ open: "_changes?feed=continuous&limit=1" }, { rows: 3 }], "the feed ended after 2 rows"],
    [{ get: "a", jsno: {} }, 'a "get" step has no member "jsno"'],
    [{ get: "a?rev={b._rev}" }, "{b._rev} has no value"],
  ])("on %j, saying %s", async (step, message) => {
    await expect(runCase(server.url, [{ write: { _id: "a", n: 1 } }, step])).rejects.toThrow(message);
  });
});
