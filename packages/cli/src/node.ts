import { openLevelStore, StorageNode } from "@shardfeed/node";
import { WebSocketNetwork } from "@shardfeed/wire";
import { addressOf } from "./address.js";
import { realEnv } from "./env.js";
import { prepareDirectory } from "./files.js";
import type { Lifetime } from "./lifetime.js";
import { readLogLevel, requireSecret } from "./settings.js";
import { say } from "./terminal.js";

export interface NodeOptions {
  readonly name: string;
  readonly dir: string;
  readonly host: string;
  readonly port: number;
}

export async function startNode({ name, dir, host, port }: NodeOptions, lifetime: Lifetime): Promise<void> {
  const secret = requireSecret();
  const env = realEnv(name, readLogLevel("info"));
  const address = addressOf(host, port);
  const onFailure = (error: Error): void => {
    // Nothing can be closed cleanly on a failed disk, and the other copies take over once this one is gone.
    env.log.error({ err: error }, "storage failed");
    process.exit(1);
  };

  const store = await openLevelStore(prepareDirectory(dir), onFailure);
  const network = new WebSocketNetwork();
  const node = await StorageNode.start({ name, store, network, address, secret, env, onFailure });
  lifetime.defer(() => node.stop());
  say(`Node ${name} is listening on ${address}`);
}
