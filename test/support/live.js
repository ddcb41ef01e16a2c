// Reading a feed as it arrives.
import { onTestFinished } from "vitest";
import { until } from "./until.js";

/** Resolves once the headers have come. The connection lasts no longer than the test. */
export async function listen(http, path, query, headers) {
  const response = await http.open("GET", path, { query, headers });
  onTestFinished(() => response.destroy());
  return new Listener(response);
}

class Listener {
  text = "";

  constructor(response) {
    this.response = response;
    response.setEncoding("utf8").on("data", (chunk) => {
      this.text += chunk;
    });
    /** Resolves with whether the response had a proper end. */
    this.ended = new Promise((resolve) => response.on("error", () => {}).on("close", () => resolve(response.complete)));
  }

  get #lines() {
    return this.text.split("\n").slice(0, -1);
  }

  /** The JSON lines of a continuous feed. */
  get rows() {
    return this.#lines.filter(Boolean).map((line) => JSON.parse(line));
  }

  get events() {
    const fieldsOf = (block) => Object.fromEntries(block.split("\n").map((line) => line.split(/: (.*)/, 2)));
    return this.text.split("\n\n").slice(0, -1).map(fieldsOf);
  }

  /** The blank lines so far. */
  get beats() {
    return this.#lines.filter((line) => line === "").length;
  }

  async untilRows(count) {
    await until(() => this.rows.length >= count, { what: `${count} rows` });
    return this.rows;
  }

  /** The members of the last line, in any kind of feed. */
  async ending() {
    if (!(await this.ended)) throw new Error(`The connection broke after: ${this.text.slice(-300)}`);
    if (this.response.headers["content-type"] === "text/event-stream") return JSON.parse(this.events.at(-1).data);
    return this.text.startsWith('{"results"') ? JSON.parse(this.text) : this.rows.at(-1);
  }
}
