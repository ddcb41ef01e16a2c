// Rule 7 and the choice of owner: the role that each copy is asked in, and failovers over scripted nodes.
import { Refusal, roleOf, Unanswered } from "@shardfeed/wire";
import { expect, test } from "vitest";
import { chooseRole } from "../dist/routing/round.js";
import { Router } from "../dist/routing/router.js";
import { env } from "./env.js";

const [read, write, anyCopy] = ["read", "write", "anyCopy"].map((kind) => ({ kind }));
const resumeAt = (node) => ({ kind: "resume", node });
const continueAt = (node) => ({ kind: "continue", node });
const unconfirmed = { ownership: { owner: "a", confirmed: false } };

// Unless a row says otherwise, this is the first round, and `a` is the owner and has answered before.
test.each([
  ["the owner, for a read", read, "a", {}, "owner", "forcedOwner"],
  ["the owner, for a write", write, "a", {}, "owner", "forcedOwner"],
  ["an owner that has yet to answer", write, "a", unconfirmed, "newOwner", "forcedNewOwner"],
  ["the copy after a failed owner", write, "b", {}, "newOwner", "forcedNewOwner"],
  ["the owner, when any copy will do", anyCopy, "a", {}, "replica", "forcedReplica"],
  ["a token's copy that is the owner", resumeAt("a"), "a", {}, "owner", "forcedOwner"],
  ["a token's copy that is not the owner", resumeAt("b"), "b", {}, "replica", "forcedReplica"],
  ["the owner, in place of a token's copy", resumeAt("b"), "a", {}, "owner", "forcedOwner"],
  ["the copy that served the last batch", continueAt("b"), "b", {}, "continuing", "forcedReplica"],
  ["that copy in a later round", continueAt("b"), "b", { isFirst: false }, "replica", "forcedReplica"],
  ["the owner, for a reader without a copy", continueAt(undefined), "a", {}, "owner", "forcedOwner"],
  ["a copy after the owner declined the reader", read, "b", { decliningOwner: "a" }, "replica", "forcedReplica"],
  ["the owner that declined the reader", read, "a", { decliningOwner: "a" }, "owner", "forcedOwner"],
])("the role of %s", (_, intent, node, state, role, forcedRole) => {
  const round = { intent, isFirst: true, owner: "a", ownership: { owner: "a", confirmed: true }, ...state };
  expect([false, true].map((isForced) => chooseRole(round, { node, isForced }))).toEqual([role, forcedRole]);
});

/** One range on `a`, `b` and `c`. `send` resolves with the copies that were asked, each with its role. */
function arrange() {
  const db = { name: "db", uuid: "u", version: 1, q: 1, placement: [["a", "b", "c"]], settings: {} };
  const down = new Set();
  const cluster = { connection: (peer) => (down.has(peer) ? undefined : { peer, call: async () => ({}) }) };
  const router = new Router(cluster, { databases: new Map([["db", db]]), onDatabase() {} }, env);
  const send = async (intent, answer = () => {}) => {
    const asked = [];
    await router.send({ db, range: 0, intent }, async ({ peer }, { route }) => {
      asked.push(`${peer} ${roleOf(route)}`);
      answer(peer, roleOf(route));
    });
    return asked;
  };
  return { router, down, send };
}

test("the next copy takes over when the owner dies, and the range is handed back once that is ready", async () => {
  const { down, send } = arrange();
  await send(write);
  const killA = (node) => {
    if (node !== "a") return;
    down.add("a");
    throw new Unanswered("a has died");
  };
  expect(await send(write, killA)).toEqual(["a owner", "b newOwner"]);
  down.clear();
  expect(await send(write)).toEqual(["b owner"]);
  await new Promise(setImmediate);
  expect(await send(write)).toEqual(["a newOwner"]);
});

test("when every copy refuses, the one that holds the most is forced", async () => {
  const held = { a: 1, b: 3, c: 2 };
  const asked = await arrange().send(write, (node, role) => {
    if (!role.startsWith("forced")) throw new Refusal("behind", "It is behind.", held[node]);
  });
  expect(asked).toEqual(["a newOwner", "b newOwner", "c newOwner", "b forcedNewOwner"]);
});

test("an owner that declines one reader keeps the range, while a substitute serves the reader", async () => {
  const { router, send } = arrange();
  const asked = await send(resumeAt("a"), (node) => {
    if (node === "a") throw new Refusal("behind", "It lacks what the reader needs.", 0, true);
  });
  expect([asked, router.substitutions]).toEqual([["a newOwner", "b replica"], 1]);
  expect(await send(write)).toEqual(["a owner"]);
});
