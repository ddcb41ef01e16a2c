/** `shardfeed tail`. Rows are passed on as text, so that nothing in a document changes. */
import type { IncomingMessage } from "node:http";
import { excerpt, LIMITS, messageOf, OperatorError, readJson } from "@shardfeed/core";
import type { Client } from "../client/client.js";
import { type ClientOptions, clientFor } from "../client/options.js";
import { isRefusal, Patience, pathOf, rollbackOf, textOf } from "../client/requests.js";
import { CommandError, EXIT } from "../terminal/exit.js";
import { printable } from "../terminal/output.js";
import { complain } from "../terminal/terminal.js";
import { TailOutput } from "./output.js";

const HEARTBEAT_MS = 1000;
const SILENCE_MS_MAX = 30_000;
const LINE_LENGTH_MAX = LIMITS.entryBytesMax;
/** A heartbeat is a row with no id. */
const ROW = /^\{"seq":"([^"]+)","id":(null)?/;
/** What a normal feed has around its rows. */
const FRAME = ["", '{"results":[', "]"];

export interface TailOptions extends ClientOptions {
  readonly checkpoint?: string;
  readonly since: string;
  readonly follow: boolean;
  readonly limit?: number;
  readonly includeDocs?: boolean;
  readonly channels?: readonly string[];
  readonly selector?: string;
  readonly id?: readonly string[];
  readonly durable?: boolean;
  readonly acceptRollback?: boolean;
  readonly retryFor?: number;
}

interface Ending {
  readonly last_seq: string;
  readonly pending: number;
  readonly error?: string;
  readonly reason?: string;
}

export function tail(db: string, options: TailOptions): Promise<void> {
  return new Tail(db, options).run();
}

class Tail {
  readonly #db: string;
  readonly #options: TailOptions;
  readonly #client: Client;
  readonly #filter: Filter;
  readonly #output: TailOutput;
  readonly #patience: Patience;
  readonly #stop = new AbortController();
  #rowsLeft: number;
  #connected = false;

  constructor(db: string, options: TailOptions) {
    this.#db = db;
    this.#options = options;
    this.#client = clientFor(options);
    this.#filter = filterOf(options);
    this.#output = new TailOutput(options.checkpoint, options.since);
    this.#patience = new Patience(options.retryFor, (message) => complain(printable(message)));
    this.#rowsLeft = options.limit ?? Number.POSITIVE_INFINITY;
  }

  async run(): Promise<void> {
    const { signal } = this.#stop;
    for (const name of ["SIGINT", "SIGTERM"]) process.on(name, () => this.#stop.abort());
    try {
      while (!signal.aborted && this.#rowsLeft > 0) {
        try {
          await this.#read(await this.#connect());
        } catch (error) {
          if (isRefusal(error, 410)) throw this.#trimmed();
          if (!signal.aborted) await this.#patience.endure(error, signal);
        }
      }
    } finally {
      // A `--since` that the server never took must not become the checkpoint.
      if (this.#connected) this.#output.save();
    }
  }

  async #connect(): Promise<IncomingMessage> {
    const { follow, limit, includeDocs, durable, acceptRollback } = this.#options;
    const { signal } = this.#stop;
    const path = pathOf(this.#db);
    // To ask for `now` again after a reconnection would skip what was written meanwhile.
    if (this.#output.since === "now")
      this.#output.since = (await this.#client.json<{ update_seq: string }>("GET", path, { signal })).update_seq;
    const query = {
      feed: follow ? "continuous" : "normal",
      since: this.#output.since,
      heartbeat: String(HEARTBEAT_MS),
      heartbeat_seq: "true",
      ...(limit && { limit: String(this.#rowsLeft) }),
      ...(includeDocs && { include_docs: "true" }),
      ...(durable && { durable: "true" }),
      ...(this.#filter.name && { filter: this.#filter.name }),
    };
    const parts = { query, body: this.#filter.body, silenceMs: SILENCE_MS_MAX, signal };
    const response = await this.#client.open("POST", `${path}/_changes`, parts);
    const rollback = rollbackOf(response);
    if (rollback) {
      const news = `Rollback: the position names writes that ${this.#db} does not have. Its ranges go back to ${rollback}.`;
      if (!acceptRollback) throw new CommandError(EXIT.rolledBack, `${news} To go on, give --accept-rollback.`);
      complain(news);
    }
    this.#connected = true;
    this.#output.save();
    return response;
  }

  async #read(response: IncomingMessage): Promise<void> {
    for await (const lines of linesOf(response)) {
      let text = "";
      let { since } = this.#output;
      let ending: Ending | undefined;
      for (const whole of lines) {
        const line = whole.endsWith(",") ? whole.slice(0, -1) : whole;
        const [, seq, isHeartbeat] = ROW.exec(line) ?? [];
        if (seq) {
          since = seq;
          this.#patience.succeeded();
          if (isHeartbeat) continue;
          text += `${line}\n`;
          this.#rowsLeft--;
        } else if (!FRAME.includes(line)) ending = endingOf(line);
      }
      if (!(await this.#output.write(text, ending?.last_seq ?? since))) return this.#stop.abort();
      if (ending) return this.#end(ending);
    }
    throw new CommandError(EXIT.unavailable, "The feed was cut short.");
  }

  #end({ pending, error, reason = "" }: Ending): void {
    if (error === "since_trimmed") throw this.#trimmed();
    if (error) {
      const passing = error === "service_unavailable" || error === "internal_server_error";
      throw new CommandError(passing ? EXIT.unavailable : EXIT.failed, reason);
    }
    if (this.#rowsLeft === 0 || (!this.#options.follow && pending === 0)) this.#stop.abort();
    // The coordinator is stopping, or there was a rollback, of which the next request is told.
    else throw new CommandError(EXIT.unavailable, "The server ended the feed.");
  }

  #trimmed(): CommandError {
    const { checkpoint } = this.#options;
    const advice = `${checkpoint ? `Delete ${checkpoint}, and read` : "Read"} again with --since 0.`;
    return new CommandError(
      EXIT.trimmed,
      `410: ${this.#db} was trimmed past this position, so deletions may have been missed. ${advice}`,
    );
  }
}

interface Filter {
  readonly name?: string;
  readonly body: object | string;
}

function filterOf({ channels, selector, id }: TailOptions): Filter {
  if (id) return { name: "_doc_ids", body: { doc_ids: id } };
  if (selector === undefined) return { body: channels ? { channels: channels.join(",") } : {} };
  try {
    return { name: "_selector", body: `{"selector":${readJson(selector, "--selector", (reader) => reader.value())}}` };
  } catch (error) {
    throw new OperatorError(messageOf(error));
  }
}

/** The whole lines of each chunk. What a broken connection leaves of a line is dropped. */
async function* linesOf(response: IncomingMessage): AsyncGenerator<string[]> {
  let rest = "";
  for await (const text of textOf(response)) {
    const lines = text.split("\n");
    lines[0] = rest + lines[0];
    rest = lines.pop() as string;
    if (rest.length > LINE_LENGTH_MAX) throw new OperatorError(`A row is longer than ${LINE_LENGTH_MAX} characters.`);
    yield lines;
  }
}

function endingOf(line: string): Ending {
  if (/^\{?"last_seq":"/.test(line)) return JSON.parse(line.startsWith("{") ? line : `{${line}`) as Ending;
  throw new OperatorError(`This is no line of a Shardfeed feed: ${printable(excerpt(line))}`);
}
