// Carries out the steps of a case. README.md describes each kind of step.
import { randomBytes } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { tryJson } from "./bodies.js";
import { FeedReader } from "./feed-reader.js";
import { ARRAY, either, findMismatch, STRING, TOKEN } from "./patterns.js";
import { fill, fillPath } from "./placeholders.js";

const EVENTUALLY_TIMEOUT_MS = 30_000;
const RETRY_MS = 50;
const STORED = either(201, 202);

const REQUEST_MEMBERS = ["as", "headers", "body", "eventually", "meanwhile"];
const ANSWER_MEMBERS = ["status", "fails", "responseHeaders", "json", "ids", "text", "bytes", "parts", "takesMs"];

/**
 * For each kind of step, its function and the other members that it may have. What the function returns can be kept.
 */
const KINDS = {
  ...Object.fromEntries(
    ["get", "head", "put", "post", "delete"].map((method) => [
      method,
      [(step, context) => request(method, step, context), ...REQUEST_MEMBERS, ...ANSWER_MEMBERS],
    ]),
  ),
  create: [createDatabase, "q"],
  account: [createAccount, "roles"],
  configure: [configure, "value"],
  write: [write, "database"],
  update: [
    (step, context) => save({ ...context.kept[step.update], ...fill(step.with, context.kept) }, context),
    "with",
  ],
  remove: [({ remove: _id }, context) => save({ _id, _rev: context.kept[_id]._rev, _deleted: true }, context)],
  load: [load],
  replicate: [replicate, "history", "body"],
  open: [openFeed, "headers", "responseHeaders"],
  lines: [(step, context) => readItems("lines", step, context, () => context.feed.line())],
  rows: [(step, context) => readItems("rows", step, context, () => context.feed.row())],
  events: [
    (step, context) => readItems("events", step, context, () => context.feed.event(step.type ?? "message")),
    "type",
  ],
  end: [readToEnd, "json", "takesMs"],
  disconnect: [(_, context) => context.feed.close()],
  pauseMs: [(step) => sleep(step.pauseMs)],
  unansweredMs: [expectNoAnswer],
  check: [(step, context) => expectMatch({ value: fill(step.check, context.kept) }, { value: step.is }, context), "is"],
};

/** In place of a step there may be a list of steps, or a function from the kept values to either. */
export async function runSteps(steps, context) {
  if (typeof steps === "function") return runSteps(steps(context.kept), context);
  if (!Array.isArray(steps)) return runStep(steps, context);
  for (const step of steps) await runSteps(step, context);
}

async function runStep(step, context) {
  context.step = step;
  const [kind, ...members] = Object.keys(step);
  if (!Object.hasOwn(KINDS, kind)) throw new Error(`a step cannot begin with "${kind}"`);
  const [run, ...allowed] = KINDS[kind];
  // A misspelt expectation would otherwise pass without being checked.
  const unknown = members.find((member) => member !== "keep" && !allowed.includes(member));
  if (unknown) throw new Error(`a "${kind}" step has no member "${unknown}"`);
  const result = await run(step, context);
  if (step.keep) context.kept[step.keep] = result;
}

/** Checks `actual` against those members of `expected` that are defined. */
function expectMatch(actual, expected, { kept }) {
  const stated = Object.fromEntries(Object.entries(expected).filter(([, pattern]) => pattern !== undefined));
  const mismatch = findMismatch(actual, fill(stated, kept), "");
  if (mismatch) throw new Error(mismatch);
}

function expectDuration(startedAt, { takesMs = 0 }) {
  const elapsedMs = performance.now() - startedAt;
  if (elapsedMs < takesMs) throw new Error(`expected an end after at least ${takesMs} ms, got one after ${elapsedMs}`);
}

function resolvePath(path, { kept }) {
  return fillPath(path.startsWith("/") ? path : `/{db}/${path}`, kept);
}

// Requests

async function request(method, step, context) {
  const deadline = performance.now() + (step.eventually ? EVENTUALLY_TIMEOUT_MS : 0);
  for (;;) {
    const startedAt = performance.now();
    const response = await send(method, step, context);
    try {
      expectAnswer(response, step, context);
      expectDuration(startedAt, step);
      return response;
    } catch (error) {
      if (performance.now() >= deadline) throw error;
      await sleep(RETRY_MS);
    }
  }
}

async function send(method, step, context) {
  const path = resolvePath(step[method], context);
  const { as, headers, body, meanwhile } = step;
  const sending = context.connection.send(method.toUpperCase(), path, fill({ as, headers, body }, context.kept));
  if (meanwhile) {
    context.isAnswered = false;
    await Promise.all([sending.then(() => Object.assign(context, { isAnswered: true })), runSteps(meanwhile, context)]);
    context.step = step;
  }
  const response = await sending;
  const database = path.match(/^\/[^/?]+(?=\?|$)/)?.[0];
  // Cases that run at the same time share `_users`, so it is never deleted.
  if (method === "put" && database && database !== "/_users" && response.status < 300)
    context.created.databases.add(database);
  return response;
}

function expectAnswer(response, { status = 200, fails, responseHeaders, json, ids, text, bytes, parts }, context) {
  const [code, error] = fails?.split(" ") ?? [];
  expectMatch(response, fails ? { status: Number(code), json: { error, reason: STRING } } : { status }, context);
  expectMatch(response, { headers: responseHeaders, json, text, bytes, parts }, context);
  if (!ids) return;
  expectMatch(response, { json: { results: ARRAY, last_seq: TOKEN } }, context);
  expectMatch({ ids: response.json.results.map(({ id }) => id) }, { ids }, context);
}

async function expectNoAnswer({ unansweredMs }, context) {
  await sleep(unansweredMs);
  if (context.isAnswered) throw new Error("expected the request to be still waiting, but it has been answered");
}

// Setting up

function createDatabase({ create, q }, context) {
  return request("put", { put: `/${create}?q=${q}`, status: STORED }, context);
}

async function createAccount({ account, roles = [] }, context) {
  const [name, password] = [context.uniqueName(), randomBytes(8).toString("hex")];
  const id = `org.couchdb.user:${name}`;
  if ((await context.connection.send("HEAD", "/_users")).status === 404) await send("put", { put: "/_users" }, context);
  await save({ _id: id, type: "user", name, password, roles }, context, "_users");
  context.created.accounts.push(`/_users/${encodeURIComponent(id)}`);
  context.kept[account] = { id, name, password };
}

async function configure({ configure: path, value }, context) {
  await request("put", { put: path, body: value }, context);
  await request("get", { get: path, json: value, eventually: true }, context);
}

/**
 * The query that makes a write wait for all copies. CouchDB reads a feed, a listing or a count from any one copy, so a
 * write that only a majority has could be missing from the next answer.
 */
async function allCopies(context, database = "{db}") {
  context.copies[database] ??= (await request("get", { get: `/${database}` }, context)).json.cluster?.n ?? 1;
  return `w=${context.copies[database]}`;
}

const toDocument = (item) => (typeof item === "string" ? { _id: item } : item);

async function save(doc, context, database = "{db}") {
  const id = encodeURIComponent(doc._id).replace(/^(_design|_local)%2F/, "$1/");
  const put = `/${database}/${id}?${await allCopies(context, database)}`;
  const { json } = await request(
    "put",
    { put, body: doc, status: either(200, STORED), json: { rev: STRING } },
    context,
  );
  context.kept[doc._id] = { ...doc, _rev: json.rev };
  return context.kept[doc._id];
}

async function write({ write: items, database }, context) {
  let saved;
  for (const item of [fill(items, context.kept)].flat()) saved = await save(toDocument(item), context, database);
  return saved;
}

async function load({ load: items }, context) {
  const docs = items.map(toDocument);
  const post = `_bulk_docs?${await allCopies(context)}`;
  const expected = { status: STORED, json: docs.map(() => ({ rev: STRING })) };
  const { json } = await request("post", { post, body: { docs }, ...expected }, context);
  for (const [at, doc] of docs.entries()) context.kept[doc._id] = { ...doc, _rev: json[at].rev };
}

async function replicate({ replicate: _id, history, body }, context) {
  const revs = history.split(" ");
  const _revisions = { start: Number.parseInt(revs[0], 10), ids: revs.map((rev) => rev.split("-")[1]) };
  const docs = [{ _id, _rev: revs[0], _revisions, ...body }];
  const post = `_bulk_docs?${await allCopies(context)}`;
  await request("post", { post, body: { docs, new_edits: false }, status: STORED, json: [] }, context);
}

// Feeds that stay open

async function openFeed({ open, headers, responseHeaders }, context) {
  context.openedAt = performance.now();
  const options = { headers: fill(headers, context.kept) };
  const message = await context.connection.open("GET", resolvePath(open, context), options);
  context.feed = new FeedReader(message);
  expectMatch(
    { status: message.statusCode, headers: message.headers },
    { status: 200, headers: responseHeaders },
    context,
  );
}

/** Reads as many items as the step has patterns, or, if it gives a number, that many items of any kind. */
async function readItems(kind, step, context, next) {
  const patterns = typeof step[kind] === "number" ? undefined : step[kind];
  const items = [];
  while (items.length < (patterns?.length ?? step[kind])) {
    const item = await next();
    if (item === undefined) throw new Error(`the feed ended after ${items.length} ${kind}`);
    items.push(item);
  }
  expectMatch({ [kind]: items }, { [kind]: patterns }, context);
  return items;
}

async function readToEnd(step, context) {
  const { feed } = context;
  const rows = [];
  for (let row = await feed.row(); row !== undefined; row = await feed.row()) rows.push(row);
  const expected = { rows: step.end === true ? undefined : step.end, json: step.json };
  expectMatch({ rows, json: tryJson(feed.text) }, expected, context);
  expectDuration(context.openedAt, step);
  return rows;
}
