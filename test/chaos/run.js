// Injects faults into real clusters under load, and prints what a reader missed, lost or got twice in each scenario.
//
//   npm run chaos -- [--short] [--documents N] [scenario…]
import { parseArgs } from "node:util";
import { startCluster } from "../support/cluster.js";
import { createDatabase } from "../support/database.js";
import { CityLoad } from "./cities.js";
import { HALF_ALIVE_SCENARIOS } from "./half-alive.js";
import { MOVE_SCENARIOS } from "./moves.js";
import { OVERLOAD_SCENARIOS } from "./overload.js";
import { Reader } from "./reader.js";
import { RESHARD_SCENARIO } from "./reshard/scenario.js";
import { SCENARIOS as CRASH_SCENARIOS } from "./scenarios.js";
import { DB, Trial } from "./trial.js";
import { breachesOf, measure, TABLE_HEAD, tableRow } from "./verdict.js";
import { Writers } from "./writers.js";

/** These keep a majority up throughout, so a real data set can be loaded and read beside them with no failed request. */
const WITH_CITIES = [...HALF_ALIVE_SCENARIOS, ...OVERLOAD_SCENARIOS, ...MOVE_SCENARIOS];
const SCENARIOS = [...CRASH_SCENARIOS, ...WITH_CITIES, RESHARD_SCENARIO];
const FULL = { documents: 5000, freezeMs: 15_000 };
const SHORT = { documents: 1000, freezeMs: 5000, short: true };
const DOCUMENTS_MIN = 500;

async function perform(scenario, size) {
  const { start = startCluster, play, bounds } = scenario;
  const cluster = await start();
  const trial = new Trial(cluster);
  const [reader, writers] = [new Reader(trial), new Writers(trial)];
  const cities = WITH_CITIES.includes(scenario) ? new CityLoad(trial) : undefined;
  try {
    const db = await createDatabase(cluster.http, DB.slice(1), { q: 4, n: 3 });
    await writers.seed(size.documents);
    await db.untilReplicated();
    // Loading is not part of the scenario.
    trial.slowestMs = 0;

    await cities?.start();
    await play({ trial, reader, writers, cities, ...size });
    await Promise.all([writers.stop(), cities?.finish()]);
    await db.untilReplicated();
    await reader.finish();
    const result = { ...measure(trial, reader, await trial.stored()), cities: cities?.count, notes: trial.notes };
    return { result, breaches: breachesOf(result, bounds), logs: cluster.recentOutput() };
  } catch (error) {
    return {
      breaches: [error.stack, ...trial.failures.slice(0, 3).map(({ what }) => what)],
      logs: cluster.recentOutput(),
    };
  } finally {
    await Promise.all([writers.stop(), reader.stop(), cities?.finish(), cluster.stop()]);
  }
}

function readArguments() {
  const names = SCENARIOS.map(({ name }) => name);
  try {
    const options = { short: { type: "boolean" }, documents: { type: "string" } };
    const { values, positionals } = parseArgs({ options, allowPositionals: true });
    const documents = values.documents === undefined ? undefined : Number(values.documents);
    if (documents !== undefined && !(Number.isInteger(documents) && documents >= DOCUMENTS_MIN))
      throw new Error(`--documents takes a whole number, ${DOCUMENTS_MIN} or more`);
    const unknown = positionals.find((name) => !names.includes(name));
    if (unknown !== undefined) throw new Error(`There is no scenario '${unknown}'`);
    const chosen = SCENARIOS.filter(({ name, long }) =>
      positionals.length > 0 ? positionals.includes(name) : !(long && values.short),
    );
    const size = values.short ? SHORT : FULL;
    const sizeOf = (scenario) => ({
      ...size,
      documents: documents ?? (values.short ? undefined : scenario.documents) ?? size.documents,
    });
    return { chosen, sizeOf };
  } catch (error) {
    console.error(`${error.message}\nUsage: npm run chaos -- [--short] [--documents N] [${names.join("|")}]…`);
    return process.exit(2);
  }
}

const { chosen, sizeOf } = readArguments();
console.log(`Unless a note says otherwise: q=4, n=3, ${sizeOf({}).documents} documents to begin with\n\n${TABLE_HEAD}`);
const [notes, reports] = [[], []];
for (const scenario of chosen) {
  const size = sizeOf(scenario);
  const { result, breaches, logs } = await (scenario.perform ? scenario.perform(size) : perform(scenario, size));
  console.log(tableRow(scenario.name, result, breaches));
  notes.push(...(result?.notes ?? []).map((note) => `${scenario.name}: ${note}`));
  if (breaches.length > 0) reports.push([`\n${scenario.name} is out of bounds:`, ...breaches, logs].join("\n"));
}
if (notes.length > 0) console.log(`\n${notes.join("\n")}`);
for (const report of reports) console.error(report);
process.exitCode = reports.length > 0 ? 1 : 0;
