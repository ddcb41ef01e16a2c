// The requests to a database that many tests make, and helpers for the ids and tokens in the answers.
import { until } from "./until.js";

/**
 * @import { AllDocs, ChangesPage, DecodedToken, Doc, RangeStatus, WriteResult } from "./bodies.js"
 * @import { Answer, Client } from "./client.js"
 */

const PAGES_MAX = 1000;
const LOAD_BATCH = 250;

/**
 * The ids of the rows, sorted, because ranges interleave in any order.
 * @param {{ id: string }[]} rows
 */
export const idsOf = (rows) => rows.map((row) => row.id).sort();

/**
 * The number with which a token begins.
 * @param {string} token
 */
export const prefixOf = (token) => Number.parseInt(token, 10);

/**
 * `count` ids, sorted as `idsOf` sorts.
 * @param {string} prefix
 * @param {number} count
 */
export const makeIds = (prefix, count) => Array.from({ length: count }, (_, index) => `${prefix}${index + 1}`).sort();

/**
 * @param {Client} http
 * @param {string} name
 * @param {{ q?: number, n?: number }} [shape]
 */
export async function createDatabase(http, name, shape = { q: 4, n: 3 }) {
  const { status, text } = await http.put(`/${name}`, undefined, shape);
  if (status !== 201) throw new Error(`Creating ${name} answered ${status}: ${text}`);
  return new Database(http, `/${name}`);
}

/** Each method fails on any answer but the usual one. */
export class Database {
  /**
   * @param {Client} http
   * @param {string} path
   */
  constructor(http, path) {
    this.http = http;
    this.path = path;
  }

  /**
   * Writes documents in one request. A bare id stands for an empty document.
   * @param {(Doc | string)[]} docs
   */
  async write(docs, { status = 201 } = {}) {
    const body = { docs: docs.map((doc) => (typeof doc === "string" ? { _id: doc } : doc)) };
    /** @type {Answer<WriteResult[]>} */
    const answer = await this.http.post(`${this.path}/_bulk_docs`, body);
    if (answer.status !== status || answer.body.length !== docs.length || !answer.body.every((row) => row.ok)) {
      throw new Error(`Expected ${status} and every row ok, but got ${answer.status}: ${answer.text.slice(0, 500)}`);
    }
    return answer.body;
  }

  /**
   * Writes many documents, in small requests. On a starved machine, one large request can keep a node busy for so long
   * that the others take it for dead, and the write is answered with 202.
   * @param {(Doc | string)[]} docs
   */
  async load(docs, batch = LOAD_BATCH) {
    for (let at = 0; at < docs.length; at += batch) await this.write(docs.slice(at, at + batch));
  }

  /**
   * Reads a page of the feed, which must not have rolled back.
   * @param {Record<string, unknown>} [query]
   */
  async changes(query) {
    /** @type {ChangesPage} */
    const page = await this.http.read(`${this.path}/_changes`, query);
    if (page.rollback) throw new Error(`The feed rolled back: ${JSON.stringify(page.rollback)}`);
    return page;
  }

  /**
   * Gives documents, which need not exist yet, new members in place of their old ones.
   * @param {string[]} ids
   * @param {Record<string, unknown>} members
   */
  async replace(ids, members) {
    /** @type {Answer<AllDocs>} */
    const { body } = await this.http.post(`${this.path}/_all_docs`, { keys: ids });
    return this.write(
      body.rows.map(({ key, value }) => ({ _id: key, _rev: value?.deleted ? undefined : value?.rev, ...members })),
    );
  }

  /** @param {string[]} ids */
  remove(ids) {
    return this.replace(ids, { _deleted: true });
  }

  async trim(through = "now") {
    const { status, text } = await this.http.post(`${this.path}/_trim`, { through });
    if (status !== 200) throw new Error(`The trim answered ${status}: ${text}`);
  }

  /**
   * Reads page after page until nothing is pending.
   * @param {Record<string, unknown>} query
   * @param {(pagesRead: number) => unknown} [between] Is awaited after each page but the last.
   */
  async pages(query, between) {
    const results = [];
    for (let [since, count] = [query.since ?? 0, 1]; count <= PAGES_MAX; count++) {
      const page = await this.changes({ ...query, since });
      results.push(...page.results);
      since = page.last_seq;
      if (page.pending === 0) return { results, last_seq: since };
      await between?.(count);
    }
    throw new Error(`The feed did not end within ${PAGES_MAX} pages`);
  }

  /** @type {(token: string) => Promise<DecodedToken>} */
  decode(token) {
    return this.http.read(`${this.path}/_seq/${token}`);
  }

  /**
   * The node that a token names for each range.
   * @param {string} token
   */
  async nodesOf(token) {
    return (await this.decode(token)).ranges.map((range) => range.node);
  }

  async ranges() {
    /** @type {{ ranges: Record<string, RangeStatus> }} */
    const { ranges } = await this.http.read(`${this.path}/_ranges`);
    return ranges;
  }

  /** Waits until every copy is live and holds all that is durable. */
  async untilReplicated() {
    /** @param {RangeStatus} range */
    const isReplicated = ({ durable, stable, copies }) =>
      stable === durable && Object.values(copies).every((copy) => copy.live && copy.high === durable + 1);
    let ranges;
    try {
      await until(async () => {
        ranges = await this.ranges();
        return Object.values(ranges).every(isReplicated);
      });
    } catch (cause) {
      throw new Error(`The copies did not catch up: ${JSON.stringify(ranges)}`, { cause });
    }
  }
}
