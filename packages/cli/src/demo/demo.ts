/** `shardfeed demo`: one reader keeps its token while the nodes under it die. Every count is taken, none assumed. */
import type { Client } from "../client/client.js";
import type { Lifetime } from "../server/lifetime.js";
import { rangesOf } from "../status/status.js";
import { CommandError, EXIT } from "../terminal/exit.js";
import { sayJson } from "../terminal/output.js";
import { say } from "../terminal/terminal.js";
import { sayStanding, standingOf } from "../token/token.js";
import { DemoCluster } from "./demo-cluster.js";

const DB = "demo";
const BATCH = 200;

/** Compares what was acknowledged with what the feed gave. Each document is written once. */
class Ledger {
  token = "0";
  readonly #client: Client;
  readonly #written: string[] = [];
  readonly #seen = new Set<string>();
  #rows = 0;

  constructor(client: Client) {
    this.#client = client;
  }

  async write(): Promise<void> {
    const docs = Array.from({ length: BATCH }, (_, index) => ({ _id: `doc-${this.#written.length + index}` }));
    const rows = await this.#client.json<{ ok?: true; id: string }[]>("POST", `/${DB}/_bulk_docs`, { body: { docs } });
    this.#written.push(...rows.filter(({ ok }) => ok).map(({ id }) => id));
  }

  async read(limit?: number): Promise<void> {
    const query = { since: this.token, ...(limit && { limit: String(limit) }) };
    const page = await this.#client.json<{ results: { id: string }[]; last_seq: string }>("GET", `/${DB}/_changes`, {
      query,
    });
    for (const { id } of page.results) this.#seen.add(id);
    this.#rows += page.results.length;
    this.token = page.last_seq;
  }

  counts(): Record<"written" | "read" | "missed" | "repeated", number> {
    const missed = this.#written.filter((id) => !this.#seen.has(id)).length;
    return { written: this.#written.length, read: this.#rows, missed, repeated: this.#rows - this.#seen.size };
  }
}

/** Acts, and yields what it did each time the reader has caught up. */
async function* story(cluster: DemoCluster, ledger: Ledger): AsyncGenerator<string> {
  const { client, names } = cluster;
  const untilCaughtUp = (name: string): Promise<void> =>
    cluster.until(`${name} to catch up`, async () =>
      (await rangesOf(client, DB)).every(({ copies }) => copies[name]?.current && copies[name].lag === 0),
    );

  await client.json("PUT", `/${DB}`, { query: { q: "4", n: "3" } });
  await ledger.write();
  await ledger.read();
  yield `Started ${names.length} nodes, wrote ${BATCH} documents to 4 ranges, and read the feed.`;

  await ledger.write();
  await ledger.read(BATCH / 2);
  const first = (await standingOf(client, DB, ledger.token)).ranges[0]?.node as string;
  const [second, third] = names.filter((name) => name !== first) as [string, string];
  const pid = await cluster.kill(first);
  await ledger.read();
  yield `Wrote ${BATCH} more and read half. Killed ${first} (kill -9 ${pid}), which the token named, and resumed.`;

  await ledger.write();
  await cluster.start(first);
  await untilCaughtUp(first);
  await ledger.read();
  yield `Wrote ${BATCH} more without ${first}, started it again, and resumed.`;

  await ledger.write();
  await ledger.read(BATCH / 2);
  await cluster.kill(second);
  cluster.wipe(second);
  await cluster.start(second);
  await ledger.read();
  yield `Wrote ${BATCH} more and read half. Killed ${second}, deleted its disk, started it empty, and resumed.`;

  await ledger.write();
  await untilCaughtUp(second);
  await cluster.kill(first);
  await cluster.kill(third);
  await ledger.read();
  yield `Wrote ${BATCH} more. Killed ${first} and ${third}, and resumed from ${second} alone: the one that was wiped.`;
}

export async function demo({ json }: { json?: boolean }, version: string, lifetime: Lifetime): Promise<void> {
  let step = 0;
  let faults = 0;
  try {
    const cluster = await DemoCluster.start(version, lifetime);
    const ledger = new Ledger(cluster.client);
    for await (const did of story(cluster, ledger)) {
      if (lifetime.stopping) return;
      const { token } = ledger;
      const standing = await standingOf(cluster.client, DB, token);
      const counts = ledger.counts();
      step++;
      faults += counts.missed + counts.repeated;
      if (json) sayJson({ step, did, token, ranges: standing.ranges, ...counts });
      else {
        say(`${step}. ${did}\n\n${token}`);
        sayStanding(standing);
        say(
          `\nWritten ${counts.written}, read ${counts.read}, missed ${counts.missed}, repeated ${counts.repeated}.\n`,
        );
      }
    }
  } catch (error) {
    // Ctrl-C reaches the nodes too.
    if (lifetime.stopping) return;
    throw error;
  }
  if (faults > 0) throw new CommandError(EXIT.faulty, "Rows were missed or repeated.");
  if (!json) say("No row was missed or repeated.");
}
