// Usage: conformance.js SUITE. Runs a black-box suite against a fresh three-node cluster.
import { startCluster } from "../test/support/cluster.js";
import { Process } from "../test/support/processes.js";

const SUITE_MS_MAX = 10 * 60_000;
const ADMIN = "admin:conformance";

const [suite] = process.argv.slice(2);
const cluster = await startCluster({ admin: ADMIN });
try {
  const url = cluster.url.replace("//", `//${ADMIN}@`);
  const run = new Process(process.execPath, [suite, url]);
  const { code } = await run.ended(SUITE_MS_MAX);
  console.log(run.output);
  if (code !== 0) console.log(cluster.output());
  process.exitCode = code ?? 1;
} finally {
  await cluster.stop();
}
