// Feeds that stay open until something happens (longpoll, continuous and eventsource), and `_db_updates`.
import { ABSENT, containing, either, INTEGER, only, STRING, TOKEN, unordered } from "../patterns.js";
import { BAD_REQUEST, MARK, NOT_FOUND, numberedIds, ONE_RANGE, pluckIds, repeat, SET_MARK } from "./shared.js";

const LONGPOLL = "_changes?feed=longpoll";
const CONTINUOUS = "_changes?feed=continuous";
const EVENTSOURCE = "_changes?feed=eventsource";

const expectDatabaseUpdate = (type) => ({
  get: "/_db_updates?since={start.json.last_seq}",
  json: { results: containing({ db_name: "{spare}", type, seq: TOKEN }) },
  eventually: true,
});

export default {
  "a longpoll that is behind does not wait": [
    { load: ["a", "b"] },
    { get: LONGPOLL, ids: unordered(["a", "b"]), json: { pending: 0 } },
  ],

  // PouchDB polls again without a pause, so it would spin on a longpoll that did not wait.
  "a longpoll that is up to date is answered by the next write": [
    { q: 4 },
    { write: "old" },
    SET_MARK,
    {
      get: `${LONGPOLL}&include_docs=true&since=${MARK}`,
      meanwhile: [{ unansweredMs: 300 }, { write: { _id: "new", n: 1 } }],
      json: { results: [{ id: "new", doc: "{new}" }] },
      keep: "poll",
    },
    { get: "_changes?since={poll.json.last_seq}", ids: [] },
  ],

  // nano and Cloudant's SDK begin at since=now, and carry on from the last_seq of each empty answer.
  "a longpoll that times out has no rows, and its last_seq misses nothing later": [
    { write: "old" },
    { get: `${LONGPOLL}&since=now&timeout=400`, ids: [], json: { pending: 0 }, takesMs: 350, keep: "poll" },
    { write: "new" },
    { get: "_changes?since={poll.json.last_seq}", ids: ["new"] },
  ],

  "a longpoll has no more rows than its limit": [
    ONE_RANGE,
    { write: [..."abc"] },
    { get: `${LONGPOLL}&limit=2`, ids: ["a", "b"], json: { pending: 1 } },
  ],

  // PouchDB asks for heartbeats, and parses the whole body at the end.
  "the heartbeats of a longpoll are newlines that leave the body parseable": [
    { open: `${LONGPOLL}&heartbeat=100` },
    { lines: [STRING, "", ""] },
    { write: "a" },
    { end: true, json: { results: [{ id: "a" }], last_seq: TOKEN } },
  ],

  "a continuous feed catches up, and then follows writes and deletions": [
    ONE_RANGE,
    { write: ["a", "b"] },
    { open: CONTINUOUS },
    { rows: [only({ seq: TOKEN, id: "a", changes: [{ rev: "{a._rev}" }] }), { id: "b" }] },
    { write: "c" },
    { rows: [{ id: "c", seq: TOKEN }] },
    { remove: "a" },
    { rows: [{ id: "a", deleted: true, changes: [{ rev: "{a._rev}" }] }] },
  ],

  "a continuous feed from now answers before it has a row, and keeps each row on one line": [
    { q: 4 },
    { write: "old" },
    { open: `${CONTINUOUS}&since=now&include_docs=true` },
    // CouchDB sends the headers a moment before it works out where "now" is.
    { pauseMs: 100 },
    { write: { _id: "new", text: "two\nlines" } },
    { rows: [{ id: "new", doc: "{new}" }] },
  ],

  // CouchDB's replicator reconnects from that line.
  "the last line of a continuous feed that times out says where to resume": [
    ONE_RANGE,
    { write: "a" },
    { open: `${CONTINUOUS}&timeout=400` },
    { end: [{ id: "a" }, only({ last_seq: TOKEN, pending: 0 })], takesMs: 350, keep: "rows" },
    { get: "_changes?since={rows.1.last_seq}", ids: [] },
  ],

  "a limit ends a continuous feed, which says what is pending": [
    ONE_RANGE,
    { write: [..."abc"] },
    { open: `${CONTINUOUS}&limit=2&timeout=200` },
    { end: [{ id: "a" }, { id: "b" }, { last_seq: TOKEN, pending: 1 }], keep: "rows" },
    { get: "_changes?since={rows.2.last_seq}", ids: ["c"] },
  ],

  "a continuous feed with heartbeats outlives its timeout": [
    { open: `${CONTINUOUS}&heartbeat=100&timeout=150` },
    { lines: repeat(5, "") },
    { write: "a" },
    { rows: [{ id: "a" }] },
  ],

  "a bulk write to eight ranges reaches a continuous feed with no gap and no repeat": [
    { q: 8 },
    { open: `${CONTINUOUS}&heartbeat=200` },
    { load: numberedIds(60) },
    { rows: 60, keep: "rows" },
    ({ rows }) => ({ check: pluckIds(rows), is: unordered(numberedIds(60)) }),
    { write: "last" },
    { rows: [{ id: "last" }] },
  ],

  "a reader that disconnects gets the rest by resuming from its last row": [
    { q: 4 },
    { load: numberedIds(20) },
    { open: CONTINUOUS },
    { rows: 7, keep: "before" },
    { disconnect: true },
    { open: `${CONTINUOUS}&since={before.6.seq}` },
    { rows: 13, keep: "after" },
    ({ before, after }) => ({ check: pluckIds([...before, ...after]), is: unordered(numberedIds(20)) }),
  ],

  // An EventSource closes for good on any other content type.
  "an event has a row as its data, and the row's seq as its id": [
    { write: "a" },
    {
      open: EVENTSOURCE,
      headers: { accept: "text/event-stream" },
      responseHeaders: { "content-type": /^text\/event-stream/ },
    },
    { events: [{ json: { seq: TOKEN, id: "a", changes: [{ rev: "{a._rev}" }] } }], keep: "events" },
    // CouchDB puts quotes around the id. A client only sends it back, so it works with or without them.
    { check: "{events.0.id}", is: either("{events.0.json.seq}", '"{events.0.json.seq}"') },
    { write: "b" },
    { events: [{ json: { id: "b" } }] },
  ],

  // Having their own type keeps them from a page's `message` listeners.
  "heartbeats are events of their own type, with no data and no id": [
    { open: `${EVENTSOURCE}&heartbeat=100` },
    { events: repeat(2, { data: "", id: ABSENT }), type: "heartbeat" },
  ],

  // An EventSource reconnects to its original URL, and would otherwise replay the feed each time.
  "Last-Event-ID counts for more than since": [
    ONE_RANGE,
    { write: ["a", "b"] },
    { open: EVENTSOURCE },
    { events: 1, keep: "events" },
    { open: `${EVENTSOURCE}&since=0`, headers: { "last-event-id": "{events.0.id}" } },
    { events: [{ json: { id: "b" } }] },
  ],

  "every kind of live feed reports a bad request or a missing database in its status": [
    [LONGPOLL, CONTINUOUS, EVENTSOURCE].map((feed) => [
      ["since=nonsense", "heartbeat=x", "heartbeat=-1"].map((query) => ({
        get: `${feed}&${query}`,
        fails: BAD_REQUEST,
      })),
      { get: `/{spare}/${feed}`, fails: NOT_FOUND },
    ]),
  ],

  "a continuous feed ends in good order when its database is deleted": [
    { write: "a" },
    { open: CONTINUOUS },
    { rows: [{ id: "a" }] },
    // The pause lets the feed finish catching up and begin to wait.
    { pauseMs: 300 },
    { delete: "/{db}" },
    { end: [{ last_seq: TOKEN }] },
  ],

  "_db_updates follows a database from its creation to its deletion": [
    // CouchDB needs this database to store the updates in. Other servers do not, so any answer will do.
    { put: "/_global_changes?q=1", status: INTEGER },
    { get: "/_db_updates?since=now", json: { last_seq: TOKEN }, keep: "start" },
    { create: "{spare}", q: 1 },
    expectDatabaseUpdate("created"),
    { write: "a", database: "{spare}" },
    expectDatabaseUpdate("updated"),
    { delete: "/{spare}" },
    expectDatabaseUpdate("deleted"),
  ],
};
