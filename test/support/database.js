import { until } from "./until.js";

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
class Database {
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
