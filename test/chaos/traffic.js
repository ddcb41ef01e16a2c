// The chaos run's writers and readers, for a test that brings its own faults. Writes go on continuously, one reader
// tails the feed, and another stays away until the end. Of the cluster, it needs only `http` and `nodes`.

import { createDatabase } from "../support/database.js";
import { Ledger } from "./ledger.js";
import { Reader } from "./reader.js";
import { DB, Trial } from "./trial.js";
import { breachesOf, measure } from "./verdict.js";
import { Writers } from "./writers.js";

/** A scenario may bring its own kind of `trial`, and of `tailing` reader. */
export async function startTraffic(cluster, { q, seed, trial = new Trial(cluster), tailing = new Reader(trial) }) {
  await createDatabase(cluster.http, DB.slice(1), { q, n: 3 });
  const writers = new Writers(trial);
  // The away reader is checked against the same writes, but records its own rows.
  const awayLedger = Object.assign(new Ledger(), { writes: trial.ledger.writes, kills: trial.ledger.kills });
  const away = new Reader({
    ledger: awayLedger,
    failures: trial.failures,
    request: (...args) => trial.request(...args),
    expect: (...args) => trial.expect(...args),
  });
  away.pageRows = tailing.pageRows;
  await writers.seed(seed);
  // The away reader stops in the middle of the feed, and of a page.
  await away.read(seed / 2);
  await away.halfPage();
  tailing.tail();
  writers.start();
  const stop = () => Promise.all([writers.stop(), tailing.stop()]);

  /** Lets both readers finish, and checks what each got. `bounds` are those of a chaos scenario. */
  async function finish(bounds) {
    await writers.stop();
    await Promise.all([tailing.finish(), away.finish()]);
    const stored = await trial.stored();
    const check = (result) => ({ ...result, breaches: breachesOf(result, bounds) });
    return {
      tailing: check(measure(trial, tailing, stored)),
      away: check(measure({ ...trial, ledger: awayLedger }, away, stored)),
    };
  }
  return { trial, writers, away, stop, finish };
}
