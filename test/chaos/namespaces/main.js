// Grows and shrinks a cluster whose processes each have a network namespace, while partitions come and go.
// Needs root, iproute2 and nftables.
import { spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { fileURLToPath } from "node:url";
import { HUB, Network } from "./network.js";

const RUN_MS_MAX = 10 * 60_000;

const missing = ["ip", "nft"].filter((program) => spawnSync(program, ["-V"]).error);
if (process.getuid() !== 0 || missing.length > 0) {
  console.error("This test needs root, and the programs ip and nft (apt-get install iproute2 nftables).");
  process.exit(2);
}

const network = new Network(`shardfeed${process.pid}`);
let scenario;
// The namespaces are removed once the scenario has ended, however it ends.
for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) process.on(signal, () => scenario?.kill(signal));
try {
  network.create();
  const script = fileURLToPath(new URL("scenario.js", import.meta.url));
  const args = network.on(HUB, process.execPath, script, network.prefix);
  scenario = spawn("ip", args, { stdio: "inherit", timeout: RUN_MS_MAX });
  const [code] = await once(scenario, "exit");
  process.exitCode = code ?? 1;
} finally {
  network.remove();
}
