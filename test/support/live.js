// Reads a live feed as it arrives, in any of its three forms: longpoll, continuous and eventsource.
import { onTestFinished } from "vitest";
import { until } from "./until.js";

/**
 * Resolves once the headers have come. The connection lasts no longer than the test.
 * @param {import("./client.js").Client} http
 * @param {string} path
 * @param {import("./client.js").Query} [query]
 * @param {import("node:http").OutgoingHttpHeaders} [headers]
 */
export async function listen(http, path, query, headers) {
  const response = await http.open("GET", path, { query, headers });
  onTestFinished(() => void response.destroy());
  return new Listener(response);
}

class Listener {
  text = "";

  /** @param {import("node:http").IncomingMessage} response */
  constructor(response) {
    this.response = response;
    response.setEncoding("utf8").on("data", (chunk) => {
      this.text += chunk;
    });
    /**
     * Resolves with true if the response ended properly, and with false if the connection broke.
     * @type {Promise<boolean>}
     */
    this.ended = new Promise((resolve) => response.on("error", () => {}).on("close", () => resolve(response.complete)));
  }

  get #lines() {
    return this.text.split("\n").slice(0, -1);
  }

  /**
   * The JSON lines of a continuous feed.
   * @returns {Record<string, unknown>[]}
   */
  get rows() {
    return this.#lines.filter(Boolean).map((line) => JSON.parse(line));
  }

  /**
   * The events of an eventsource feed, each as its fields.
   * @returns {Record<string, string>[]}
   */
  get events() {
    /** @param {string} block */
    const fieldsOf = (block) => Object.fromEntries(block.split("\n").map((line) => line.split(/: (.*)/, 2)));
    return this.text.split("\n\n").slice(0, -1).map(fieldsOf);
  }

  /** The number of heartbeats so far, which are blank lines. */
  get beats() {
    return this.#lines.filter((line) => line === "").length;
  }

  /** @param {number} count */
  async untilRows(count) {
    await until(() => this.rows.length >= count, { what: `${count} rows` });
    return this.rows;
  }

  /**
   * Waits for the feed to end, and resolves with its closing members, such as `last_seq`.
   * @returns {Promise<Record<string, unknown> | undefined>}
   */
  async ending() {
    if (!(await this.ended)) throw new Error(`The connection broke after: ${this.text.slice(-300)}`);
    if (this.response.headers["content-type"] === "text/event-stream") return JSON.parse(this.events.slice(-1)[0].data);
    return this.text.startsWith('{"results"') ? JSON.parse(this.text) : this.rows.at(-1);
  }
}
