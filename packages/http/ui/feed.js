// Shows the live feed. It long-polls, so that the page and not the writers decides how fast rows arrive.
import { errorText, request, sleep, untilVisible, urlPath } from "./api.js";
import { count } from "./describe.js";
import { byId, html, prependBounded, setText } from "./dom.js";

const ROWS_MAX = 100;
const BATCH_ROWS_MAX = 50;
/** With more rows than this waiting, the page jumps to the newest. */
const PENDING_MAX = 200;
const DOCUMENT_LENGTH_MAX = 2000;
const WAIT_MS = 20_000;
const PAUSE_MS = 250;
const RETRY_MS = 1000;

/** A JSON reviver that keeps the digits of a number that a double would round, in browsers that support it. */
function keepDigits(_key, value, context) {
  const isAltered = typeof value === "number" && context && context.source !== String(value);
  return isAltered ? JSON.rawJSON(context.source) : value;
}

function previewText({ deleted, doc }) {
  if (deleted) return "deleted";
  if (!doc) return "not shown";
  const { _id, _rev, ...members } = doc;
  const text = JSON.stringify(members);
  return text.length > DOCUMENT_LENGTH_MAX ? `${text.slice(0, DOCUMENT_LENGTH_MAX)}…` : text;
}

/** Finds the range and the node that served a row. The row's token names the node that served each range. */
async function findOrigin(db, { id, seq }, signal) {
  const [{ range }, { ranges }] = await Promise.all([
    request(urlPath(db, "_shards", id), { signal }),
    request(urlPath(db, "_seq", seq), { signal }),
  ]);
  return ranges.find((place) => place.range === range);
}

function buildRow(change, origin, formerNode, onPick) {
  const seq = html("button", { type: "button", title: "Place this token" }, `${change.seq.split("-")[0]}-…`);
  seq.addEventListener("click", () => onPick(change.seq));
  const switched = origin && formerNode && formerNode !== origin.node;
  return html(
    "tr",
    switched ? { class: "switched" } : {},
    html("td", {}, seq),
    html("td", { class: "id" }, change.id),
    html("td", {}, origin?.range ?? "unknown"),
    html("td", { class: "served" }, origin?.node ?? "unknown", switched && html("small", {}, ` was ${formerNode}`)),
    html("td", {}, html("details", {}, html("summary", {}, previewText(change)), change.changes[0].rev)),
  );
}

/** Shows the feed of `db` until `signal` aborts. `onPick` gets the token of a row that is clicked. */
export async function followFeed(db, signal, onPick) {
  const [body] = byId("feed").tBodies;
  const add = (row) => prependBounded(body, row, ROWS_MAX);
  const addNote = (text) => add(html("tr", {}, html("td", { class: "hint", colspan: 5 }, text)));
  const read = (query) =>
    request(`${urlPath(db, "_changes")}?${new URLSearchParams(query)}`, { signal, reviver: keepDigits });
  const nodeByRange = new Map();
  // The documents of a system database hold password hashes, which do not belong on a screen that others may see.
  const rows = { limit: BATCH_ROWS_MAX, include_docs: !db.startsWith("_") };
  /** Undefined when the table is to start again from the newest rows. */
  let since;
  /** Why it starts again, unless it is for the first time. */
  let restartNote;
  /** False at first and after a failure, so that the status line is corrected without waiting for a write. */
  let longPolls = false;

  /** Walks back from the end, and then reads forwards, since only a forward feed has tokens that can be placed. */
  async function readNewest() {
    const { last_seq, pending } = await read({ descending: true, limit: BATCH_ROWS_MAX });
    const page = await read({ ...rows, since: pending > 0 ? last_seq : "0", accept_gap: true });
    return { ...page, older: pending };
  }

  function restart(note) {
    since = undefined;
    restartNote = note;
    setText(byId("feed-state"), "loading the newest rows");
  }

  async function step() {
    const isFirst = since === undefined;
    const feed = longPolls ? "longpoll" : "normal";
    const page = await (isFirst ? readNewest() : read({ ...rows, feed, since, timeout: WAIT_MS }));
    if (!isFirst && page.rollback) return restart("The feed rolled back, so the page started again.");
    if (!isFirst && page.pending > PENDING_MAX) return restart("The page skipped ahead to keep up.");
    const origins = await Promise.all(page.results.map((change) => findOrigin(db, change, signal).catch(() => {})));
    signal.throwIfAborted();
    if (isFirst) {
      body.replaceChildren();
      if (page.older > 0) addNote(`Not shown: about ${count(page.older, "older row")}.`);
      if (restartNote) addNote(restartNote);
    }
    for (const [index, change] of page.results.entries()) {
      const origin = origins[index];
      add(buildRow(change, origin, nodeByRange.get(origin?.range), onPick));
      if (origin) nodeByRange.set(origin.range, origin.node);
    }
    since = page.last_seq;
    const state = body.rows.length > 0 ? "newest first in each range" : "waiting for a write";
    setText(byId("feed-state"), page.pending > 0 ? `${count(page.pending, "newer row")} to come` : state);
  }

  body.replaceChildren();
  restart(undefined);
  while (!signal.aborted) {
    try {
      await step();
      longPolls = true;
    } catch (error) {
      if (signal.aborted) return;
      if (error.status === 410) restart("The feed was trimmed past this page, which started again.");
      setText(byId("feed-state"), `${errorText(error)} Trying again.`);
      longPolls = false;
    }
    await sleep(longPolls ? PAUSE_MS : RETRY_MS);
    await untilVisible();
  }
}
