// Runs the simulation's command line for the tests. A process of its own is much faster than a vitest worker.
import { execFile } from "node:child_process";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";

const MAIN = fileURLToPath(new URL("main.js", import.meta.url));

/** @param {...string} args */
export const runSimulation = (...args) =>
  promisify(execFile)(process.execPath, [MAIN, ...args], { maxBuffer: 2 ** 26 });
