/** `shardfeed tail`: follows a feed across outages. Rows are passed on as text, so that no document is altered. */
import type { IncomingMessage } from "node:http";
import { excerpt, LIMITS, messageOf, OperatorError, readJson } from "@shardfeed/core";
import { type Client, databasePath, hasStatus, readText } from "../client/client.js";
import { type ClientOptions, createClient } from "../client/options.js";
import { RetryBudget } from "../client/retry.js";
import { CommandError, EXIT } from "../terminal/exit.js";
import { printable, printError } from "../terminal/output.js";
import { TailOutput } from "./output.js";

const HEARTBEAT_MS = 1000;
const SILENCE_MS_MAX = 30_000;
const LINE_LENGTH_MAX = LIMITS.entryBytesMax;
/** Matches the start of a row, and captures its token. A heartbeat is a row whose id is null. */
const ROW = /^\{"seq":"([^"]+)","id":(null)?/;
/** The lines that surround the rows of a normal feed. */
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

type Filter = { readonly name?: string; readonly body: object | string };

/** The last line of a feed. */
interface FeedEnd {
  readonly last_seq: string;
  readonly pending: number;
  readonly error?: string;
  readonly reason?: string;
}

export class Tail {
  readonly #client: Client;
  readonly #filter: Filter;
  readonly #output: TailOutput;
  readonly #retries: RetryBudget;
  readonly #stop = new AbortController();
  #rowsLeft: number;
  #connected = false;

  constructor(
    private readonly db: string,
    private readonly options: TailOptions,
  ) {
    this.#client = createClient(options);
    this.#filter = buildFilter(options);
    this.#output = new TailOutput(options.checkpoint, options.since);
    this.#retries = new RetryBudget(options.retryFor, (message) => printError(printable(message)));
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
          if (hasStatus(error, 410)) throw this.#trimmedError();
          if (!signal.aborted) await this.#retries.waitToRetry(error, signal);
        }
      }
    } finally {
      // A `--since` that the server never accepted must not become the checkpoint.
      if (this.#connected) this.#output.save();
    }
  }

  async #connect(): Promise<IncomingMessage> {
    const { follow, limit, includeDocs, durable, acceptRollback } = this.options;
    const { signal } = this.#stop;
    const path = databasePath(this.db);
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
    const rollback = response.headers["x-shardfeed-rollback"];
    if (rollback) {
      const text = `Rollback: the position names writes that ${this.db} does not have. Its ranges go back to ${rollback}.`;
      if (!acceptRollback) throw new CommandError(EXIT.rolledBack, `${text} To go on, give --accept-rollback.`);
      printError(text);
    }
    this.#connected = true;
    this.#output.save();
    return response;
  }

  async #read(response: IncomingMessage): Promise<void> {
    for await (const lines of readLines(response)) {
      let text = "";
      let { since } = this.#output;
      let ending: FeedEnd | undefined;
      for (const whole of lines) {
        const line = whole.endsWith(",") ? whole.slice(0, -1) : whole;
        const [, seq, isHeartbeat] = ROW.exec(line) ?? [];
        if (seq) {
          since = seq;
          this.#retries.succeeded();
          if (isHeartbeat) continue;
          text += `${line}\n`;
          this.#rowsLeft--;
        } else if (!FRAME.includes(line)) ending = parseFeedEnd(line);
      }
      if (!(await this.#output.write(text, ending?.last_seq ?? since))) return this.#stop.abort();
      if (ending) return this.#end(ending);
    }
    throw new CommandError(EXIT.unavailable, "The feed was cut short.");
  }

  #end({ pending, error, reason = "" }: FeedEnd): void {
    if (error === "since_trimmed") throw this.#trimmedError();
    if (error) {
      const isTemporary = error === "service_unavailable" || error === "internal_server_error";
      throw new CommandError(isTemporary ? EXIT.unavailable : EXIT.failed, reason);
    }
    if (this.#rowsLeft === 0 || (!this.options.follow && pending === 0)) this.#stop.abort();
    // Either the coordinator is stopping, or there was a rollback, which the next response will report.
    else throw new CommandError(EXIT.unavailable, "The server ended the feed.");
  }

  #trimmedError(): CommandError {
    const { checkpoint } = this.options;
    const advice = `${checkpoint ? `Delete ${checkpoint}, and read` : "Read"} again with --since 0.`;
    const message = `410: ${this.db} was trimmed past this position, so deletions may have been missed. ${advice}`;
    return new CommandError(EXIT.trimmed, message);
  }
}

function buildFilter({ channels, selector, id }: TailOptions): Filter {
  if (id) return { name: "_doc_ids", body: { doc_ids: id } };
  if (selector === undefined) return { body: channels ? { channels: channels.join(",") } : {} };
  try {
    return { name: "_selector", body: `{"selector":${readJson(selector, "--selector", (reader) => reader.value())}}` };
  } catch (error) {
    throw new OperatorError(messageOf(error));
  }
}

/** Yields the complete lines of each chunk. A partial line that a broken connection leaves is discarded. */
async function* readLines(response: IncomingMessage): AsyncGenerator<string[]> {
  let rest = "";
  for await (const text of readText(response)) {
    const lines = text.split("\n");
    lines[0] = rest + lines[0];
    rest = lines.pop() as string;
    if (rest.length > LINE_LENGTH_MAX) throw new OperatorError(`A row is longer than ${LINE_LENGTH_MAX} characters.`);
    yield lines;
  }
}

function parseFeedEnd(line: string): FeedEnd {
  if (/^\{?"last_seq":"/.test(line)) return JSON.parse(line.startsWith("{") ? line : `{${line}`) as FeedEnd;
  throw new OperatorError(`This is no line of a Shardfeed feed: ${printable(excerpt(line))}`);
}
