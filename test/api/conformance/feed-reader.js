// Reads a response that is still arriving, as lines, as the rows of a continuous feed, or as server-sent events.
import { tryJson } from "./bodies.js";

export class FeedReader {
  /** All the lines that have been read so far. */
  text = "";
  #message;
  #lines;

  constructor(message) {
    this.#message = message;
    this.#lines = splitLines(message.setEncoding("utf8"));
  }

  /**
   * Like `row` and `event`, this resolves to undefined at the end of the response, and rejects if that is cut short.
   */
  async line() {
    const { value } = await this.#lines.next();
    if (value !== undefined) this.text += `${value}\n`;
    return value;
  }

  /** Skips heartbeats. A line that is not JSON is returned as it is, so that the failure shows it. */
  async row() {
    const line = await this.line();
    return line === "" ? this.row() : (tryJson(line) ?? line);
  }

  /** Skips events of other types. */
  async event(type) {
    const fields = {};
    for (let line = await this.line(); line !== ""; line = await this.line()) {
      if (line === undefined) return undefined;
      const [name] = line.split(":", 1);
      fields[name] = line.slice(name.length + 1).replace(/^ /, "");
    }
    const { event = "message", data, id } = fields;
    return event === type && data !== undefined ? { data, id, json: tryJson(data) } : this.event(type);
  }

  close() {
    this.#message.destroy();
  }
}

async function* splitLines(chunks) {
  let unfinished = "";
  for await (const chunk of chunks) {
    const lines = (unfinished + chunk).split(/\r?\n/);
    unfinished = lines.pop();
    yield* lines;
  }
  if (unfinished) yield unfinished;
}
