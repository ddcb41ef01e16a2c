/** `shardfeed demo`: one reader resumes from its token while nodes are killed, and its rows are counted and checked. */
import type { Client } from "../client/client.js";
import type { Lifetime } from "../server/lifetime.js";
import { fetchRanges } from "../status/status.js";
import { CommandError, EXIT } from "../terminal/exit.js";
import { print, printJson } from "../terminal/output.js";
import { fetchTokenLag, printTokenLag } from "../token/token.js";
import { DemoCluster } from "./demo-cluster.js";

const DB = "demo";
const BATCH = 200;

type Page = { results: { id: string }[]; last_seq: string };

/** Compares what was acknowledged with what the feed gave. Each document is written once. */
class FeedChecker {
  token = "0";
  readonly #written: string[] = [];
  readonly #seen = new Set<string>();
  #rows = 0;

  constructor(private readonly client: Client) {}

  async write(): Promise<void> {
    const docs = Array.from({ length: BATCH }, (_, index) => ({ _id: `doc-${this.#written.length + index}` }));
    const rows = await this.client.json<{ ok?: true; id: string }[]>("POST", `/${DB}/_bulk_docs`, { body: { docs } });
    this.#written.push(...rows.filter(({ ok }) => ok).map(({ id }) => id));
  }

  async read(limit?: number): Promise<void> {
    const query = { since: this.token, ...(limit && { limit: String(limit) }) };
    const page = await this.client.json<Page>("GET", `/${DB}/_changes`, { query });
    for (const { id } of page.results) this.#seen.add(id);
    this.#rows += page.results.length;
    this.token = page.last_seq;
  }

  counts(): Record<"written" | "read" | "missed" | "repeated", number> {
    const missed = this.#written.filter((id) => !this.#seen.has(id)).length;
    return { written: this.#written.length, read: this.#rows, missed, repeated: this.#rows - this.#seen.size };
  }
}

/** Runs the steps, and yields the description of each once the reader has caught up after it. */
async function* runSteps(cluster: DemoCluster, checker: FeedChecker): AsyncGenerator<string> {
  const { client, names } = cluster;
  const untilCaughtUp = (name: string): Promise<void> =>
    cluster.until(`${name} to catch up`, async () =>
      (await fetchRanges(client, DB)).every(({ copies }) => copies[name]?.current && copies[name].lag === 0),
    );

  await client.json("PUT", `/${DB}`, { query: { q: "4", n: "3" } });
  await checker.write();
  await checker.read();
  yield `Started ${names.length} nodes, wrote ${BATCH} documents to 4 ranges, and read the feed.`;

  await checker.write();
  await checker.read(BATCH / 2);
  const first = (await fetchTokenLag(client, DB, checker.token)).ranges[0]?.node as string;
  const [second, third] = names.filter((name) => name !== first) as [string, string];
  const pid = await cluster.kill(first);
  await checker.read();
  yield `Wrote ${BATCH} more and read half. Killed ${first} (kill -9 ${pid}), which the token named, and resumed.`;

  await checker.write();
  await cluster.start(first);
  await untilCaughtUp(first);
  await checker.read();
  yield `Wrote ${BATCH} more without ${first}, started it again, and resumed.`;

  await checker.write();
  await checker.read(BATCH / 2);
  await cluster.kill(second);
  cluster.wipe(second);
  await cluster.start(second);
  await checker.read();
  yield `Wrote ${BATCH} more and read half. Killed ${second}, deleted its disk, started it empty, and resumed.`;

  await checker.write();
  await untilCaughtUp(second);
  await cluster.kill(first);
  await cluster.kill(third);
  await checker.read();
  yield `Wrote ${BATCH} more. Killed ${first} and ${third}, and resumed from ${second} alone: the one that was wiped.`;
}

export async function demo({ json }: { json?: boolean }, version: string, lifetime: Lifetime): Promise<void> {
  let step = 0;
  let badRows = 0;
  try {
    const cluster = await DemoCluster.start(version, lifetime);
    const checker = new FeedChecker(cluster.client);
    for await (const did of runSteps(cluster, checker)) {
      if (lifetime.stopping) return;
      const { token } = checker;
      const lag = await fetchTokenLag(cluster.client, DB, token);
      const counts = checker.counts();
      step++;
      badRows += counts.missed + counts.repeated;
      if (json) printJson({ step, did, token, ranges: lag.ranges, ...counts });
      else {
        print(`${step}. ${did}\n\n${token}`);
        printTokenLag(lag);
        const { written, read, missed, repeated } = counts;
        print(`\nWritten ${written}, read ${read}, missed ${missed}, repeated ${repeated}.\n`);
      }
    }
  } catch (error) {
    // Ctrl-C reaches the nodes too, so the errors that follow it are expected.
    if (lifetime.stopping) return;
    throw error;
  }
  if (badRows > 0) throw new CommandError(EXIT.problemsFound, "Rows were missed or repeated.");
  if (!json) print("No row was missed or repeated.");
}
