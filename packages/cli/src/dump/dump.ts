/** `shardfeed dump`: reads a database as a replicator does, and writes each leaf revision on a line. */
import { setTimeout as delay } from "node:timers/promises";
import { CHARACTERS, OperatorError } from "@shardfeed/core";
import { Client, databasePath } from "../client/client.js";
import { type ClientOptions, readServer } from "../client/options.js";
import { createRetryBudget } from "../client/typed-client.js";
import { groupById, isNotFound, NOT_FOUND_WAITS_MS } from "../mirror/copy/transfer.js";
import { Database } from "../mirror/protocol/database.js";
import { fetchRevisions } from "../mirror/protocol/fetch-revisions.js";
import { Peer } from "../mirror/protocol/peer.js";
import type { Change, Failure, Revision } from "../mirror/protocol/revision.js";
import { fixedHeaders } from "../mirror/protocol/sign-in.js";
import { CommandError, EXIT } from "../terminal/exit.js";
import { Progress, pluralize, print, printable, printError, printJson } from "../terminal/output.js";
import { stopSignal } from "../terminal/signals.js";
import { firstLine, lastLine, type Totals } from "./framing.js";
import { writeOutput } from "./output.js";

const PAGE_ROWS = 1000;
const CHUNK_BYTES = 256 * 1024;
const NEWLINE = Buffer.from("\n");

export interface DumpOptions extends ClientOptions {
  readonly retryFor?: number;
}

export async function dump(name: string, file: string, options: DumpOptions): Promise<void> {
  const progress = new Progress();
  const warn = (message: string): void => {
    if (process.stderr.isTTY) progress.clear();
    printError(printable(message));
  };
  const db = await openDatabase(name, options, warn);
  const totals: Totals = { revisions: 0, failed: 0 };
  // Progress would be drawn over the lines if both went to the terminal.
  const showsProgress = !(file === "-" && process.stdout.isTTY) && (!options.json || process.stderr.isTTY);

  async function* chunks(): AsyncGenerator<Buffer | string> {
    yield firstLine(name);
    const pending: Buffer[] = [];
    let bytes = 0;
    for await (const { changes, isLast } of db.allChanges(PAGE_ROWS)) {
      for await (const item of readLeaves(db, changes)) {
        if ("error" in item) {
          totals.failed++;
          warn(`${JSON.stringify(item.id)} ${item.rev}: ${item.error}: ${item.reason}`);
          continue;
        }
        totals.revisions++;
        pending.push(onOneLine(item.json), NEWLINE);
        bytes += item.json.length;
        if (bytes < CHUNK_BYTES) continue;
        bytes = 0;
        yield Buffer.concat(pending.splice(0));
      }
      if (showsProgress && !isLast) progress.show(pluralize(totals.revisions, "revision"), "dump");
    }
    yield Buffer.concat([...pending, Buffer.from(lastLine(totals))]);
  }
  try {
    await writeOutput(file, chunks());
  } catch (error) {
    throw db.peer.settings.signal.aborted ? new OperatorError("Stopped before the dump was complete.") : error;
  } finally {
    progress.clear();
  }

  if (file !== "-" && options.json) printJson({ db: name, ...totals });
  else if (file !== "-") print(`Dumped ${pluralize(totals.revisions, "revision")} of ${name} to ${file}.`);
  if (totals.failed > 0)
    throw new CommandError(EXIT.problemsFound, `${pluralize(totals.failed, "revision")} could not be read.`);
}

async function openDatabase(name: string, options: DumpOptions, warn: (message: string) => void): Promise<Database> {
  const server = readServer(options);
  const client = new Client(server);
  // A `Peer` waits out any outage, but a server that has never answered is more likely a wrong URL.
  await createRetryBudget(options.retryFor, warn).retry(() => client.json("GET", databasePath(name)));
  const peer = new Peer({
    side: "source",
    url: server.url,
    client,
    signIn: fixedHeaders({}),
    // Nothing that a dump asks for depends on the kind of server.
    isShardfeed: false,
    features: [],
    retrySeconds: options.retryFor,
    warn,
    signal: stopSignal(),
  });
  return new Database(peer, name);
}

/** The feed can be ahead of the copies that serve reads, so a revision that is not found is asked for again. */
async function* readLeaves(db: Database, changes: readonly Change[], attempt = 0): AsyncGenerator<Revision | Failure> {
  const waitMs = NOT_FOUND_WAITS_MS[attempt];
  const notFound: Failure[] = [];
  for await (const item of fetchRevisions(db, changes, { latest: true, attachments: true })) {
    if ("error" in item && isNotFound(item) && waitMs !== undefined) notFound.push(item);
    else yield item;
  }
  if (notFound.length === 0) return;
  await delay(waitMs, undefined, { signal: db.peer.settings.signal });
  yield* readLeaves(db, groupById(notFound), attempt + 1);
}

/** A line break in JSON is always white space, since strings escape theirs. */
function onOneLine(json: Buffer): Buffer {
  const { LF, CR, SPACE } = CHARACTERS;
  if (!json.includes(LF) && !json.includes(CR)) return json;
  return Buffer.from(json.map((byte) => (byte === LF || byte === CR ? SPACE : byte)));
}
