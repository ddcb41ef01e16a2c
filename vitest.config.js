import { defineConfig } from "vitest/config";

export default defineConfig({
  test: {
    include: ["test/**/*.test.js", "packages/*/test/**/*.test.js"],
    // Most files start a cluster of four processes.
    maxWorkers: 2,
    testTimeout: 60_000,
    hookTimeout: 60_000,
    // Node loads the built packages itself, as it does in production.
    server: { deps: { external: [/\/packages\/[^/]+\/dist\//] } },
  },
});
