// Shows the live feed. It long-polls, so that the page and not the writers decides how fast rows arrive.
import { errorText, pause, request, urlPath } from "./api.js";
import { count } from "./describe.js";
import { byId, html, prependBounded, setText } from "./dom.js";

const ROWS_MAX = 100;
const BATCH_ROWS_MAX = 25;
/** With more rows than this waiting, the page jumps to the present. */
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
  const { _id, _rev, ...members } = doc ?? {};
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
    html("td", { class: "id", title: change.id }, change.id),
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
  let since = "0";
  /** False at first and after a failure, so that the status line is corrected without waiting for a write. */
  let longPolls = false;

  async function step() {
    const feed = longPolls ? "longpoll" : "normal";
    const page = await read({ feed, since, limit: BATCH_ROWS_MAX, timeout: WAIT_MS, include_docs: true });
    const origins = await Promise.all(page.results.map((change) => findOrigin(db, change, signal).catch(() => {})));
    signal.throwIfAborted();
    if (page.rollback) addNote(`The feed rolled back in ${count(Object.keys(page.rollback).length, "range")}.`);
    for (const [index, change] of page.results.entries()) {
      const origin = origins[index];
      add(buildRow(change, origin, nodeByRange.get(origin?.range), onPick));
      if (origin) nodeByRange.set(origin.range, origin.node);
    }
    since = page.last_seq;
    if (page.pending > PENDING_MAX) {
      since = (await read({ since: "now" })).last_seq;
      addNote(`The page skipped about ${count(page.pending, "row")} to keep up.`);
    }
    setText(byId("feed-state"), body.rows.length > 0 ? "newest first" : "waiting for the first write");
  }

  body.replaceChildren();
  while (!signal.aborted) {
    try {
      await step();
      longPolls = true;
    } catch (error) {
      if (signal.aborted) return;
      if (error.status === 410) {
        addNote("The feed was trimmed past this page, which starts again.");
        since = "0";
      }
      setText(byId("feed-state"), `${errorText(error)} Trying again.`);
      longPolls = false;
    }
    await pause(longPolls ? PAUSE_MS : RETRY_MS);
  }
}
