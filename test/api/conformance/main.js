// npm run conformance -- [URL] [--only GROUP,GROUP]
//
// Runs the conformance cases against the server at URL, which names a server admin (http://name:password@host:port),
// or else against a new Shardfeed cluster. It exits with 1 if a case fails, and with 2 if the arguments are wrong.
import { parseArgs } from "node:util";
import pLimit from "p-limit";
import { GROUPS } from "./cases/index.js";
import { startServer } from "./own-server.js";
import { runCase } from "./run-case.js";

const CASES_AT_ONCE = 4;

function readArguments() {
  const { values, positionals } = parseArgs({ options: { only: { type: "string" } }, allowPositionals: true });
  const groups = values.only?.split(",") ?? Object.keys(GROUPS);
  const unknown = groups.find((group) => !Object.hasOwn(GROUPS, group));
  if (unknown !== undefined) throw new Error(`--only takes some of ${Object.keys(GROUPS)}, not "${unknown}"`);
  const [url, ...surplus] = positionals;
  const isUsable = url === undefined || (URL.canParse(url) && /^https?:\/\/[^/]+@/.test(url));
  if (!isUsable || surplus.length > 0) throw new Error("expected one URL, such as http://name:password@127.0.0.1:5984");
  return { url, groups };
}

/** Resolves to the number of cases that failed. */
async function runGroups(url, groups) {
  const limit = pLimit(CASES_AT_ONCE);
  const cases = groups.flatMap((group) => Object.entries(GROUPS[group]).map((entry) => [group, ...entry]));
  let failed = 0;
  const run = ([group, title, steps]) =>
    runCase(url, steps).catch((error) => {
      failed++;
      console.log(`FAILED ${group}: ${title}\n  ${error.message}\n`);
    });
  await Promise.all(cases.map((each) => limit(run, each)));
  console.log(`${cases.length - failed} passed, ${failed} failed`);
  return failed;
}

let options;
try {
  options = readArguments();
} catch (error) {
  console.error(error.message);
  process.exit(2);
}
const own = options.url ? undefined : await startServer();
try {
  if (await runGroups(options.url ?? own.url, options.groups)) {
    if (own) console.log(own.cluster.output());
    process.exitCode = 1;
  }
} finally {
  await own?.cluster.stop();
}
