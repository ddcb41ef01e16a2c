import { until } from "./until.js";

const PAGES_MAX = 1000;

export const idsOf = (rows) => rows.map((row) => row.id).sort();
export const prefixOf = (token) => Number.parseInt(token, 10);

/** `count` ids, sorted as `idsOf` sorts. */
export const makeIds = (prefix, count) => Array.from({ length: count }, (_, index) => `${prefix}${index + 1}`).sort();

export async function createDatabase(http, name, shape = { q: 4, n: 3 }) {
  const { status, text } = await http.put(`/${name}`, undefined, shape);
  if (status !== 201) throw new Error(`Creating ${name} answered ${status}: ${text}`);
  return new Database(http, `/${name}`);
}

/** The steps that scenarios share. Each fails on any answer but the usual one. */
export class Database {
  constructor(http, path) {
    this.http = http;
    this.path = path;
  }

  /** Writes documents, or empty ones for bare ids, in one request. */
  async write(docs, { status = 201 } = {}) {
    const body = { docs: docs.map((doc) => (typeof doc === "string" ? { _id: doc } : doc)) };
    const answer = await this.http.post(`${this.path}/_bulk_docs`, body);
    if (answer.status !== status || answer.body.length !== docs.length || !answer.body.every((row) => row.ok)) {
      throw new Error(`Expected ${status} and every row ok, but got ${answer.status}: ${answer.text.slice(0, 500)}`);
    }
    return answer.body;
  }

  /** A page of the feed, which must not have rolled back. */
  async changes(query) {
    const page = await this.http.read(`${this.path}/_changes`, query);
    if (page.rollback) throw new Error(`The feed rolled back: ${JSON.stringify(page.rollback)}`);
    return page;
  }

  /** Gives documents, which need not exist yet, new members in place of their old ones. */
  async replace(ids, members) {
    const { rows } = (await this.http.post(`${this.path}/_all_docs`, { keys: ids })).body;
    return this.write(
      rows.map(({ key, value }) => ({ _id: key, _rev: value?.deleted ? undefined : value?.rev, ...members })),
    );
  }

  remove(ids) {
    return this.replace(ids, { _deleted: true });
  }

  async trim(through = "now") {
    const { status, text } = await this.http.post(`${this.path}/_trim`, { through });
    if (status !== 200) throw new Error(`The trim answered ${status}: ${text}`);
  }

  /** Reads page after page until nothing is pending, and calls `between` with the count of pages so far. */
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

  decode(token) {
    return this.http.read(`${this.path}/_seq/${token}`);
  }

  /** The node that a token names for each range. */
  async nodesOf(token) {
    return (await this.decode(token)).ranges.map((range) => range.node);
  }

  async ranges() {
    return (await this.http.read(`${this.path}/_ranges`)).ranges;
  }

  /** Waits until every copy is live and holds all that is durable. */
  async untilReplicated() {
    const isEven = ({ durable, stable, copies }) =>
      stable === durable && Object.values(copies).every((copy) => copy.live && copy.high === durable + 1);
    let ranges;
    try {
      await until(async () => {
        ranges = await this.ranges();
        return Object.values(ranges).every(isEven);
      });
    } catch (cause) {
      throw new Error(`The copies did not even out: ${JSON.stringify(ranges)}`, { cause });
    }
  }
}
