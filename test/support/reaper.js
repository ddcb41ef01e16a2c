// Cleans up after a test process, even one that got `kill -9`. That process starts this one, and writes a line of JSON
// with its process groups and directories whenever they change. When the input ends, those of the last line are removed.
import { rmSync } from "node:fs";
import { createInterface } from "node:readline";

/** @type {{ groups: number[], dirs: string[] }} */
let last = { groups: [], dirs: [] };
for await (const line of createInterface({ input: process.stdin })) last = JSON.parse(line);

for (const group of last.groups) {
  try {
    process.kill(-group, "SIGKILL");
  } catch (error) {
    if (/** @type {NodeJS.ErrnoException} */ (error).code !== "ESRCH") throw error;
  }
}
for (const dir of last.dirs) rmSync(dir, { recursive: true, force: true, maxRetries: 10 });
