// Runs the workloads against Shardfeed and then against CouchDB, several times over.
import { measure } from "./measure.js";
import { withPeak } from "./proc.js";
import { comparisonTable, cpuTable, show, verdictOf } from "./report.js";
import { withShardfeed } from "./servers.js";
import { load, WORKLOADS } from "./workloads.js";

const MEMORY = { name: "memory", title: "peak of the summed RSS", unit: "MiB", atLeast: 1 };

/** A workload that fails has no result, and the others go on. */
async function runOn(server, { names, plan, fail }) {
  const results = {};
  const db = { server };
  for (const name of names) {
    try {
      if (name !== "bulk" && !(db.ledger?.count >= plan.documents)) {
        await load(Object.assign(db, await server.createDatabase()), 0, plan.documents);
      }
      results[name] = await measure(WORKLOADS[name], db, plan);
      console.error(`  ${server.name} ${name}: ${show(results[name].figure, WORKLOADS[name].unit)}`);
    } catch (error) {
      fail(`${server.name} ${name}`, error);
    }
    server.http.close();
  }
  return { results };
}

export async function compare(options) {
  const { couchdb, names, plan } = options;
  const runs = { Shardfeed: [], CouchDB: [] };
  await withShardfeed(options, async (shardfeed) => {
    for (let run = 1; run <= options.runs; run++) {
      console.error(`Run ${run} of ${options.runs}`);
      for (const server of couchdb ? [shardfeed, couchdb] : [shardfeed]) {
        runs[server.name].push(await withPeak(server.pids, () => runOn(server, options)));
        await server.deleteDatabases();
        await server.settle(plan.settleMs);
      }
    }
  });

  const line = ({ name, title, unit, atLeast }, pick) => {
    const verdict = verdictOf({ unit, atLeast }, runs.Shardfeed.map(pick), runs.CouchDB.map(pick));
    return { name, title, unit, atLeast, ...verdict };
  };
  const lines = [
    ...names.map((name) => line({ name, ...WORKLOADS[name] }, ({ results }) => results[name]?.figure)),
    line(MEMORY, ({ peak }) => peak.rss),
  ];
  const measured = names
    .map((name) => [name, runs.Shardfeed.flatMap(({ results }) => results[name] ?? [])])
    .filter(([, results]) => results.length > 0);
  console.log(`\n${show(plan.documents)} documents, q=4, n=3. Runs: ${options.runs}, of which this is the median.\n`);
  console.log(comparisonTable(lines, couchdb !== undefined));
  console.log("\nCPU seconds in Shardfeed's timed parts, over all runs (and µs for each document, row or write):\n");
  console.log(cpuTable(Object.fromEntries(measured)));
  return { lines, runs };
}
