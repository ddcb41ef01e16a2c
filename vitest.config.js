// `npm test` runs the quick tests. `npm run test:full` also runs the slow ones, whose files end in `.slow.test.js`.
// A file that is named on the command line runs with either.
import { availableParallelism } from "node:os";
import { defaultExclude, defineConfig } from "vitest/config";
import { BaseSequencer, parseCLI } from "vitest/node";
import { WAIT_MS_MAX } from "./test/support/until.js";

const ALL = ["test/**/*.test.js", "packages/*/test/**/*.test.js"];
const SLOW = ALL.map((pattern) => pattern.replace(".test.js", ".slow.test.js"));
/** Most files keep a cluster of four processes busy, so a worker can use more than one core. */
const WORKERS = Math.min(availableParallelism(), Math.max(2, Math.floor(availableParallelism() / 3)));

/** Vitest starts with the largest files. These are small but take long, and would leave one worker running alone. */
const LONGEST = /packaging|simulation|cities|damage|upgrade|growing|large/;

class LongestFirst extends BaseSequencer {
  async sort(files) {
    return (await super.sort(files)).sort((a, b) => LONGEST.test(b.moduleId) - LONGEST.test(a.moduleId));
  }
}

const common = {
  // A worker runs its files in one process, so that they can share a cluster.
  isolate: false,
  setupFiles: ["test/support/setup.js"],
  // These limits only end a hang. No test may pass or fail by the speed of the machine.
  testTimeout: 300_000,
  hookTimeout: 300_000,
  expect: { poll: { timeout: WAIT_MS_MAX } },
  // Node loads the built packages itself, as it does in production.
  server: { deps: { external: [/\/packages\/[^/]+\/dist\//] } },
};

const quick = { ...common, name: "quick", include: ALL, exclude: [...defaultExclude, ...SLOW], maxWorkers: WORKERS };
// Many slow tests wait for one of the product's deadlines to pass, and another worker can use that time.
const slow = { ...common, name: "slow", include: SLOW, maxWorkers: WORKERS + 1, sequence: { groupOrder: 1 } };

export default defineConfig(({ mode }) => {
  const namesFiles = parseCLI(["vitest", ...process.argv.slice(2)]).filter.length > 0;
  const projects = mode === "full" || namesFiles ? [quick, slow] : [quick];
  return {
    test: {
      projects: projects.map((test) => ({ test })),
      globalSetup: ["test/support/bundle.js"],
      sequence: { sequencer: LongestFirst },
      reporters: ["dot"],
      silent: "passed-only",
    },
  };
});
