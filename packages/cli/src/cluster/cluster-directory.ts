/** What `cluster` keeps between runs: a directory for each process, the secret, and the nodes' ports. */
import { randomBytes, randomInt } from "node:crypto";
import { createServer } from "node:net";
import { join } from "node:path";
import { type Member, OperatorError } from "@shardfeed/core";
import { describeMachine } from "@shardfeed/wire";
import { parseJson } from "../client/parse-json.js";
import { prepareDirectory, readIfPresent, writePrivately } from "../server/files.js";
import { LocationFile } from "../server/location-file.js";
import { formatAddress, LOOPBACK } from "../server/options.js";
import { NODES_DEFAULT, PORT_MAX } from "../terminal/flags.js";

/** These are below the ephemeral range, in which any outgoing connection could take the port of a node that is down. */
const NODE_PORTS = { from: 11_000, below: 20_000 };
const PORT_ATTEMPTS_MAX = 100;

export interface NodePlan extends Member {
  readonly dir: string;
  readonly port: number;
}

export class ClusterDirectory {
  readonly path: string;
  readonly coordinatorDir: string;
  readonly secretFile: string;
  readonly #portsFile: string;
  readonly #location: LocationFile;

  constructor(dir: string) {
    this.path = prepareDirectory(dir);
    this.coordinatorDir = join(this.path, "coordinator");
    this.secretFile = join(this.path, "secret");
    this.#portsFile = join(this.path, "node-ports.json");
    this.#location = new LocationFile(this.path, describeMachine());
  }

  pidFile(node: string): string {
    return join(this.path, `${node}.pid`);
  }

  secret(): string {
    const kept = readIfPresent(this.secretFile)?.trim();
    if (kept) return kept;
    const secret = randomBytes(32).toString("hex");
    writePrivately(this.secretFile, `${secret}\n`);
    return secret;
  }

  /**
   * Gives each node the port that it had last time, or another if that one is taken now. A copy of the directory takes
   * none of the original's ports, not even a free one, since the original's processes call them.
   */
  async planNodes(wanted: number | undefined, httpPort: number): Promise<NodePlan[]> {
    const remembered = this.#rememberedPorts();
    const count = wanted ?? (remembered.length || NODES_DEFAULT);
    if (count < remembered.length) {
      throw new OperatorError(`${this.path} holds ${remembered.length} nodes; --nodes ${count} would leave data out.`);
    }
    const isCopy = await this.#mayBeCopy(remembered);
    const [preferred, avoided] = isCopy ? [[], remembered] : [remembered, []];
    const plans: NodePlan[] = [];
    for (let index = 0; index < count; index++) {
      const name = `node${index + 1}`;
      const port = await findFreePort(preferred[index], [httpPort, ...avoided, ...plans.map((plan) => plan.port)]);
      plans.push({ name, dir: join(this.path, name), port, address: formatAddress(LOOPBACK, port) });
    }
    return plans;
  }

  remember(plans: readonly NodePlan[]): void {
    writePrivately(this.#portsFile, `${JSON.stringify(plans.map((plan) => plan.port))}\n`);
    this.#location.record();
  }

  /** Release 0.1.0 recorded no location. For its directories, a port that is taken is the only sign of a copy. */
  async #mayBeCopy(ports: readonly number[]): Promise<boolean> {
    if (this.#location.isRecorded) return false;
    return this.#location.isElsewhere || (await Promise.all(ports.map(isFree))).includes(false);
  }

  #rememberedPorts(): number[] {
    const ports = parseJson(readIfPresent(this.#portsFile) ?? "[]");
    if (Array.isArray(ports) && ports.every((port) => Number.isInteger(port) && port >= 1 && port <= PORT_MAX))
      return ports;
    throw new OperatorError(`${this.#portsFile} is damaged. Delete it, and give --nodes as before.`);
  }
}

async function findFreePort(preferred: number | undefined, reserved: readonly number[]): Promise<number> {
  const anyPort = (): number => randomInt(NODE_PORTS.from, NODE_PORTS.below);
  for (let attempt = 0, port = preferred ?? anyPort(); attempt < PORT_ATTEMPTS_MAX; attempt++, port = anyPort()) {
    if (!reserved.includes(port) && (await isFree(port))) return port;
  }
  throw new OperatorError(`Found no free port for a node from ${NODE_PORTS.from} to ${NODE_PORTS.below - 1}.`);
}

function isFree(port: number): Promise<boolean> {
  return new Promise((resolve) => {
    const server = createServer((socket) => socket.destroy());
    server.once("error", () => resolve(false));
    server.listen(port, LOOPBACK, () => server.close(() => resolve(true)));
  });
}
