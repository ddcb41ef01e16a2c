// How the client asks for bearer tokens, against a `fetch` that accepts only one.
import { expect, test, vi } from "vitest";
import { Shardfeed } from "../dist/index.js";

function databaseWith(token) {
  const fetch = async (_url, { headers }) =>
    headers.authorization === "Bearer good"
      ? Response.json({ consumers: [] })
      : Response.json({ error: "unauthorized", reason: "No." }, { status: 401 });
  return new Shardfeed("http://127.0.0.1", { token, fetch }).database("db");
}

test("requests that are refused together share one renewal", async () => {
  const token = vi.fn(async (refused) => (refused ? "good\n" : "old"));
  const db = databaseWith(token);

  await Promise.all([db.consumers(), db.consumers(), db.consumers()]);

  expect(token.mock.calls).toEqual([[undefined], ["old"]]);
});

test.each([
  ["a fixed token is refused", "old", { status: 401, transient: false }],
  ["every new token is refused", (refused) => `${refused}x`, { status: 401, transient: false }],
  ["the provider is down", () => Promise.reject(new Error("down")), { code: "unavailable", transient: true }],
  ["the function returns no token", () => undefined, { code: "unauthorized", transient: false }],
])("a request fails if %s", async (_when, token, error) => {
  await expect(databaseWith(token).consumers()).rejects.toMatchObject(error);
});
