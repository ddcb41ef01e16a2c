// Runs the workloads against Shardfeed and then against CouchDB, several times over: cold, and then warm.
import { Http } from "./http.js";
import { coldPlan, measure } from "./measure.js";
import { NodeHttp } from "./node-http.js";
import { withPeak } from "./proc.js";
import { comparisonTable, cpuTable, show, verdictOf } from "./report.js";
import { withShardfeed } from "./servers.js";
import { load, WORKLOADS } from "./workloads.js";

const MEMORY = { name: "memory", title: "peak of the summed RSS", unit: "MiB", atLeast: 1.1 };
const WARM_UP_DOCUMENTS = 2000;
/** These need none of the documents that the others read. */
const SELF_CONTAINED = ["bulk", "updates", "puts"];

/** A workload that fails has no result, and the others go on. */
async function runWorkloads(server, names, plan, fail) {
  const results = {};
  const shared = { server };
  await load(await server.createDatabase(), 0, plan.count(WARM_UP_DOCUMENTS));
  for (const name of names) {
    try {
      if (!SELF_CONTAINED.includes(name) && !(shared.ledger?.count >= plan.documents)) {
        await load(Object.assign(shared, await server.createDatabase()), 0, plan.documents);
      }
      results[name] = await measure(WORKLOADS[name], name === "puts" ? await server.createDatabase() : shared, plan);
      console.error(`  ${server.name} ${name}: ${show(results[name].figure, WORKLOADS[name].unit)}`);
    } catch (error) {
      fail(`${server.name} ${name}`, error);
    }
    server.http.close();
  }
  return { results };
}

async function runOn(server, names, { plan, fail }, mode) {
  server.useClient(mode === "cold" ? NodeHttp : Http);
  const run = await withPeak(server.pids, () =>
    runWorkloads(server, names, mode === "cold" ? coldPlan(plan) : plan, fail),
  );
  await server.deleteDatabases();
  await server.settle(plan.settleMs);
  return run;
}

/** Gives a run for each mode. The cold PUTs' figure is from a cluster of their own, since bulk writes warm them up. */
async function runOnShardfeed(options) {
  const { names, modes } = options;
  const hasColdPuts = modes.includes("cold") && names.includes("puts");
  const puts = hasColdPuts && (await withShardfeed(options, (server) => runOn(server, ["puts"], options, "cold")));
  const runs = {};
  await withShardfeed(options, async (server) => {
    for (const mode of modes) runs[mode] = await runOn(server, names, options, mode);
  });
  if (puts) {
    Object.assign(runs.cold.results, puts.results);
    runs.cold.peak.rss = Math.max(runs.cold.peak.rss, puts.peak.rss);
  }
  return runs;
}

/** Prints the tables of one mode, and returns its lines. Only the cold figures have targets. */
function report(mode, runs, { names, plan, couchdb }) {
  const line = ({ name, title, unit, atLeast: target }, pick) => {
    const atLeast = mode === "cold" ? target : undefined;
    const verdict = verdictOf({ unit, atLeast }, runs.Shardfeed.map(pick), runs.CouchDB.map(pick));
    return { mode, name, title, unit, atLeast, ...verdict };
  };
  const lines = [
    ...names.map((name) => line({ name, ...WORKLOADS[name] }, ({ results }) => results[name]?.figure)),
    line(MEMORY, ({ peak }) => peak.rss),
  ];
  const measured = names
    .map((name) => [name, runs.Shardfeed.flatMap(({ results }) => results[name] ?? [])])
    .filter(([, results]) => results.length > 0);
  console.log(`\n${mode}: ${show(plan.documents)} documents, q=4, n=3, the median of ${runs.Shardfeed.length} runs.\n`);
  if (mode === "cold")
    console.log("Shardfeed is started afresh for each run. CouchDB, which is not ours to start, is not.\n");
  console.log(comparisonTable(lines, couchdb !== undefined));
  console.log("\nCPU seconds in Shardfeed's timed parts, over all runs (and µs for each document, row or write):\n");
  console.log(cpuTable(Object.fromEntries(measured)));
  return lines;
}

export async function compare(options) {
  const { couchdb, names, modes } = options;
  const runs = Object.fromEntries(modes.map((mode) => [mode, { Shardfeed: [], CouchDB: [] }]));
  for (let run = 1; run <= options.runs; run++) {
    console.error(`Run ${run} of ${options.runs}`);
    const ours = await runOnShardfeed(options);
    for (const mode of modes) {
      runs[mode].Shardfeed.push(ours[mode]);
      if (couchdb) runs[mode].CouchDB.push(await runOn(couchdb, names, options, mode));
    }
  }
  return { lines: modes.flatMap((mode) => report(mode, runs[mode], options)), runs };
}
