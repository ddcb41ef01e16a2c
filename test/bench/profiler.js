// Preloaded into every server process. It does what `--cpu-prof` does, which Node 20 refuses in NODE_OPTIONS and so
// cannot reach the nodes that `cluster` starts.
import { writeFileSync } from "node:fs";
import { Session } from "node:inspector";
import { join } from "node:path";
import { isMainThread } from "node:worker_threads";

if (isMainThread) {
  const name = process.argv.includes("--name") ? process.argv[process.argv.indexOf("--name") + 1] : "coordinator";
  const file = join(process.env.BENCH_PROFILE_DIR, `${name}.${process.pid}.cpuprofile`);
  const session = new Session();
  session.connect();
  session.post("Profiler.enable");
  session.post("Profiler.start");
  process.on("exit", () => {
    session.post("Profiler.stop", (error, result) => {
      if (error) throw error;
      writeFileSync(file, JSON.stringify(result.profile));
    });
  });
}
