// Continuous writes, with a reader that tails and one that is away. It needs only `cluster.http` and `cluster.nodes`.
import { Ledger } from "../chaos/ledger.js";
import { Reader } from "../chaos/reader.js";
import { DB, Trial } from "../chaos/trial.js";
import { breachesOf, measure } from "../chaos/verdict.js";
import { Writers } from "../chaos/writers.js";
import { createDatabase } from "./database.js";

export async function startTraffic(cluster, { q, seed }) {
  await createDatabase(cluster.http, DB.slice(1), { q, n: 3 });
  const trial = new Trial(cluster);
  const writers = new Writers(trial);
  // The same writes, and rows of its own.
  const awayLedger = Object.assign(new Ledger(), { writes: trial.ledger.writes, kills: trial.ledger.kills });
  const away = new Reader({
    ledger: awayLedger,
    failures: trial.failures,
    request: (...args) => trial.request(...args),
    expect: (...args) => trial.expect(...args),
  });
  const tailing = new Reader(trial);
  await writers.seed(seed);
  // It leaves in the middle of the feed.
  await away.read(seed / 2);
  tailing.tail();
  writers.start();
  const stop = () => Promise.all([writers.stop(), tailing.stop()]);

  /** Brings the away reader back, and judges both. `bounds` are those of a chaos scenario. */
  async function finish(bounds) {
    await writers.stop();
    await Promise.all([tailing.finish(), away.finish()]);
    const stored = await trial.stored();
    const judge = (result) => ({ ...result, breaches: breachesOf(result, bounds) });
    return {
      tailing: judge(measure(trial, tailing, stored)),
      away: judge(measure({ ...trial, ledger: awayLedger }, away, stored)),
    };
  }
  return { trial, writers, away, stop, finish };
}
