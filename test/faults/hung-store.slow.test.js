// A store whose syncs hang, in a process of its own. It must go on reading, whatever else it has been asked to do.
import { spawnSync } from "node:child_process";
import { expect, test } from "vitest";
import { useDir } from "../support/fixtures.js";
import { canShimSyncs, Machines } from "../support/machines.js";
import { ROOT } from "../support/processes.js";
import { WAIT_MS_MAX } from "../support/until.js";

const PROGRAM = `
  import { rmSync, statSync, writeFileSync } from "node:fs";
  import { setTimeout as sleep } from "node:timers/promises";
  import { openLevelStore } from "@shardfeed/node";
  const shim = process.env.MACHINES + "/" + process.pid;
  const store = await openLevelStore(shim + ".store");
  const slots = [..."abcdef"].map((slot) => ({ gte: slot, lt: slot + "~" }));
  await store.write(new Map([["kept", "1"], ...slots.map(({ gte }) => [gte, "x"])]));
  const syncs = () => statSync(shim + ".begun").size;
  const before = syncs();
  writeFileSync(shim + ".hold", "");
  const work = slots.flatMap((range) => [store.compact(range), store.clear(range)]);
  work.push(store.write(new Map([["kept", "2"]])));
  while (syncs() === before) await sleep(5);
  const seen = new Set();
  for (let round = 0; round < 50; round++) {
    seen.add(store.get("kept")).add(String(await store.getBytes("kept")));
    seen.add(...(await store.values({ gte: "k", lt: "l", limit: 1, bytesMax: 100 })));
  }
  rmSync(shim + ".hold");
  await Promise.all(work);
  console.log(JSON.stringify({ seen: [...seen], left: await store.entries({ gte: "a", lt: "z", limit: 9, bytesMax: 999 }) }));
  await store.close();
`;

test.runIf(canShimSyncs())("reads go on while a commit, six clears and six compactions wait for the disk", async () => {
  const machines = await Machines.prepare({ disks: true });
  const env = { ...process.env, ...machines.env, MACHINES: useDir() };
  const args = ["--input-type=module", "--eval", PROGRAM];
  const { stdout, stderr } = spawnSync(process.execPath, args, {
    cwd: ROOT,
    env,
    encoding: "utf8",
    timeout: WAIT_MS_MAX,
  });
  expect(stdout, stderr).toBe(`${JSON.stringify({ seen: ["1"], left: [["kept", "2"]] })}\n`);
});
