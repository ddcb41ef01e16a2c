// The HTTP surface of a one-node server: hosts, encodings, malformed requests and the layout of answers.
import { once } from "node:events";
import { connect } from "node:net";
import { text as readText } from "node:stream/consumers";
import { gzipSync } from "node:zlib";
import { LIMITS } from "@shardfeed/core";
import { afterAll, beforeAll, beforeEach, describe, expect, test } from "vitest";
import { Client, COORDINATOR, startCluster } from "../support/cluster.js";
import { createDatabase, idsOf, makeIds } from "../support/database.js";
import { useCluster } from "../support/fixtures.js";

const failure = (status, error, reason = "") => ({ status, body: { error, reason: expect.stringContaining(reason) } });

test("with an admin, everything but / and /_up needs the password, and any Host will do", async () => {
  const { url, http } = await useCluster({ nodes: 1, admin: "root:pä:ss" });
  for (const stranger of [new Client(url), new Client(url, { auth: "root:pä" })]) {
    for (const path of ["/", "/_up"]) expect((await stranger.get(path)).status).toBe(200);
    for (const path of ["/_all_dbs", "/db", "/db/_changes", "/db/a", "/no/such/route"]) {
      expect(await stranger.get(path)).toMatchObject(failure(401, "unauthorized"));
    }
    expect(await stranger.put("/db")).toMatchObject(failure(401, "unauthorized"));
  }
  expect((await http.request("PUT", "/db", { headers: { host: "db.example" } })).status).toBe(201);
});

test("stopping the coordinator ends a waiting longpoll with a token", async () => {
  const cluster = await useCluster({ nodes: 1 });
  await createDatabase(cluster.http, "db");
  const poll = await cluster.http.open("GET", "/db/_changes?feed=longpoll&heartbeat=true");
  const [text, exit] = await Promise.all([readText(poll), cluster.kill(COORDINATOR, "SIGTERM")]);
  expect(JSON.parse(text)).toEqual({ results: [], last_seq: expect.stringMatching(/^0-/), pending: 0 });
  expect(exit.code).toBe(0);
});

describe("an open server", () => {
  let cluster;
  let http;
  let db;
  let made = 0;
  beforeAll(async () => {
    cluster = await startCluster({ nodes: 1 });
    http = cluster.http;
    return () => cluster.stop();
  });
  beforeEach(async () => {
    db = await createDatabase(http, `db${made++}`);
  });
  afterAll(() => expect(cluster.output(COORDINATOR)).not.toContain("failed unexpectedly"));

  /** Sends bytes that Node's client would refuse or mend. */
  function sendRaw(target) {
    const socket = connect(cluster.portOf(COORDINATOR), "127.0.0.1");
    socket.write(`GET ${target} HTTP/1.0\r\n\r\n`);
    return readText(socket).then((text) => JSON.parse(text.slice(text.indexOf("\r\n\r\n"))));
  }

  test("refuses a foreign Host", async () => {
    const ask = (host) => http.request("GET", "/", { headers: { host } });
    for (const host of ["localhost", "LOCALHOST:80", "127.0.0.2:5984", "[::1]:5984"]) {
      expect((await ask(host)).status).toBe(200);
    }
    for (const host of ["db.example", "127.0.0.1.example", "localhost.example:5984"]) {
      expect(await ask(host)).toMatchObject(failure(403, "forbidden", host));
    }
  });

  test("takes a token in quotes, also unescaped as curl sends it", async () => {
    await db.write(["old"]);
    const { last_seq: token } = await db.changes();
    await db.write(["new"]);
    for (const since of [`"${token}"`, `'${token}'`, `“${token}”`]) {
      expect(idsOf((await db.changes({ since })).results)).toEqual(["new"]);
      expect(idsOf((await sendRaw(`${db.path}/_changes?since=${since}`)).results)).toEqual(["new"]);
    }
  });

  test("says that a token is damaged, however long it is", async () => {
    await db.write(["a"]);
    const { last_seq: token } = await db.changes();
    for (const since of [token.slice(0, -4), `7${token}`, `1-${"A".repeat(LIMITS.tokenLengthMax)}`]) {
      expect(await http.get(`${db.path}/_changes`, { since })).toMatchObject(failure(400, "bad_request", "damaged"));
    }
    expect(await http.get(`${db.path}/_changes`, { since: "A".repeat(200_000) })).toMatchObject(
      failure(431, "too_large"),
    );
  });

  test("tells a reader with another database's token that it rolled back, without waiting", async () => {
    const other = await createDatabase(http, "other");
    await other.write(makeIds("doc", 20));
    const { last_seq: since } = await other.changes();
    const { headers, body } = await http.get(`${db.path}/_changes`, { since, feed: "longpoll", heartbeat: true });
    expect(Object.values(body.rollback)).toEqual([0, 0, 0, 0]);
    expect(JSON.parse(headers["x-shardfeed-rollback"])).toEqual(body.rollback);
  });

  test("lays the feed out one row to a line", async () => {
    await db.load(makeIds("doc", 3000));
    await http.put(`${db.path}/pretty`, '{\n\t"text": "a\\nb"\r\n}');
    const lines = (await http.get(`${db.path}/_changes`, { include_docs: true })).text.split("\n");
    expect(lines[0]).toBe('{"results":[');
    expect(lines.slice(-3)).toEqual(["],", expect.stringMatching(/^"last_seq":"3001-[\w-]+","pending":0}$/), ""]);
    const rows = lines.slice(1, -3).map((line) => JSON.parse(line.replace(/,$/, "")));
    expect(idsOf(rows)).toEqual([...makeIds("doc", 3000), "pretty"]);
  });

  test("begins a longpoll at once, beats past its timeout, and ends it with the next change", async () => {
    const poll = await http.open("GET", `${db.path}/_changes?feed=longpoll&heartbeat=20&timeout=1`);
    let text = "";
    poll.on("data", (chunk) => {
      text += chunk;
    });
    while (!text.startsWith('{"results":[\n\n\n\n')) await once(poll, "data");
    await Promise.all([once(poll, "end"), db.write(["a"])]);
    expect(idsOf(JSON.parse(text).results)).toEqual(["a"]);
  });

  test("ends an idle longpoll at its timeout", async () => {
    const started = performance.now();
    expect((await db.changes({ feed: "longpoll", timeout: 200 })).results).toEqual([]);
    expect(performance.now() - started).toBeGreaterThan(190);
  });

  test("takes gzip, a byte order mark, and a PUT of any content type", async () => {
    const put = (id, body, headers) => http.request("PUT", `${db.path}/${id}`, { body, headers });
    await put("a", gzipSync('\ufeff{"n":1}'), { "content-encoding": "gzip" });
    await put("b", '{"n":1}', { "content-type": "application/x-www-form-urlencoded" });
    for (const id of ["a", "b"]) expect(await http.read(`${db.path}/${id}`)).toMatchObject({ n: 1 });
  });

  test("limits a body whether it is declared, chunked or gzipped", async () => {
    const huge = Buffer.alloc(LIMITS.requestBytesMax + 1, " ");
    const put = (body, headers) => http.request("PUT", `${db.path}/a`, { body, headers });
    expect(await put(huge)).toMatchObject(failure(413, "too_large"));
    expect(await put(huge, { "transfer-encoding": "chunked" })).toMatchObject(failure(413, "too_large"));
    expect(await put(gzipSync(huge), { "content-encoding": "gzip" })).toMatchObject(failure(413, "too_large"));
  });

  test("names what is wrong with a body or a URL", async () => {
    const put = (body) => http.put(`${db.path}/a`, body);
    expect(await put("")).toMatchObject(failure(400, "bad_request", "found the end"));
    expect(await put(Buffer.from("\ufeff{}", "utf16le"))).toMatchObject(failure(400, "bad_request", "UTF-16"));
    expect(await put(`{"a":${"[".repeat(100_000)}`)).toMatchObject(failure(400, "bad_request", "nested"));
    expect(await http.put(`${db.path}/%ED%A0%80`, {})).toMatchObject(failure(400, "bad_request", "percent escape"));
  });

  test("refuses what it cannot do rather than ignore it", async () => {
    expect(await http.get(`${db.path}/a?local_seq=true`)).toMatchObject(failure(501, "not_implemented"));
  });

  test("keeps odd ids and revisions as text in headers", async () => {
    const path = `${db.path}/${encodeURIComponent("é\r\nX: 1")}`;
    const { headers } = await http.put(path, { _rev: '1-"日\r\n' }, { new_edits: false });
    expect(headers.location).toBe(path);
    expect((await http.request("GET", path, { headers: { "if-none-match": headers.etag } })).status).toBe(304);
    expect((await http.request("DELETE", path, { headers: { "if-match": headers.etag } })).status).toBe(200);
  });

  test("reads a replaced revision, its history, and its successor", async () => {
    const [{ rev: first }] = await db.write([{ _id: "a", n: 1 }]);
    const [{ rev: second }] = await db.write([{ _id: "a", _rev: first, n: 2 }]);
    const read = (query) => http.read(`${db.path}/a`, query);
    expect(await read({ rev: first })).toEqual({ _id: "a", _rev: first, n: 1 });
    expect(await read({ rev: first, latest: true })).toEqual({ _id: "a", _rev: second, n: 2 });
    expect((await read({ meta: true }))._revs_info).toEqual(
      [second, first].map((rev) => ({ rev, status: "available" })),
    );
  });

  test("copies a document, and over another only with its revision", async () => {
    await http.put(`${db.path}/a`, { n: 1 }, { batch: "ok" });
    const copy = (destination) => http.request("COPY", `${db.path}/a`, { headers: { destination } });
    const { rev } = (await copy("b%20c")).body;
    expect(await copy("b%20c")).toMatchObject(failure(409, "conflict"));
    expect((await copy(`b%20c?rev=${rev}`)).status).toBe(201);
    expect(await http.read(`${db.path}/b%20c`)).toMatchObject({ _rev: expect.stringMatching(/^2-/), n: 1 });
  });

  test("lists by options in the body, and by many keys", async () => {
    const ids = makeIds("doc", 1000);
    await db.write([...ids, "_local/mark"]);
    const list = async (body, name = "_all_docs") => (await http.post(`${db.path}/${name}`, body)).body.rows;
    expect(idsOf(await list({ start_key: `${ids[4]}\0`, endkey: {}, limit: 2 }))).toEqual(ids.slice(5, 7));
    const keys = [...ids.toReversed(), ids[0], 7, "", "_local/mark"];
    const rows = await list({ keys, include_docs: true });
    expect(rows.map((row) => row.key)).toEqual(keys);
    expect(rows.filter((row) => row.doc?._id === row.key)).toHaveLength(1001);
    expect(idsOf(await list({}, "_local_docs"))).toEqual(["_local/mark"]);
  });
});
