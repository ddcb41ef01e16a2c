// Outlives the process that started it, to clean up even after a `kill -9`.
// Each input line is a JSON list of all that is still in use; the last one counts.
import { rmSync } from "node:fs";
import { createInterface } from "node:readline";

let last = { groups: [], dirs: [] };
for await (const line of createInterface({ input: process.stdin })) last = JSON.parse(line);

for (const group of last.groups) {
  try {
    process.kill(-group, "SIGKILL");
  } catch (error) {
    if (error.code !== "ESRCH") throw error;
  }
}
for (const dir of last.dirs) rmSync(dir, { recursive: true, force: true, maxRetries: 10 });
