import { defineConfig } from "vitest/config";
import { BaseSequencer } from "vitest/node";

/** Vitest starts with the longest files, but these are short and slow, and would leave one worker running alone. */
const SLOW = /(packaging|simulation|cities|damage)\.test\.js$/;

class SlowFirst extends BaseSequencer {
  async sort(files) {
    return (await super.sort(files)).sort((a, b) => SLOW.test(b.moduleId) - SLOW.test(a.moduleId));
  }
}

export default defineConfig({
  test: {
    include: ["test/**/*.test.js", "packages/*/test/**/*.test.js"],
    // Most files start a cluster of four processes.
    maxWorkers: 2,
    sequence: { sequencer: SlowFirst },
    testTimeout: 60_000,
    hookTimeout: 60_000,
    // Node loads the built packages itself, as it does in production.
    server: { deps: { external: [/\/packages\/[^/]+\/dist\//] } },
  },
});
