import { OperatorError } from "@shardfeed/core";
import { openLevelStore, StorageNode } from "@shardfeed/node";
import { WebSocketNetwork } from "@shardfeed/wire";
import { addressOf } from "../server/address.js";
import { realEnv } from "../server/env.js";
import { prepareDirectory } from "../server/files.js";
import type { Lifetime } from "../server/lifetime.js";
import { readAdmin, readLogLevel, requireSecret } from "../server/settings.js";
import { readAuthority, readCertificate, type TlsFlags } from "../server/tls.js";
import { EXIT } from "../terminal/exit.js";
import { say } from "../terminal/terminal.js";
import { NodeRoutes } from "./routes.js";

export interface NodeOptions extends TlsFlags {
  readonly name: string;
  readonly zone?: string;
  readonly dir: string;
  readonly host: string;
  readonly port: number;
}

export async function startNode(
  { name, zone, dir, host, port, ...flags }: NodeOptions,
  lifetime: Lifetime,
): Promise<void> {
  const secret = requireSecret();
  const admin = readAdmin();
  const [certificate, ca] = [readCertificate(flags), readAuthority(flags)];
  if (ca && !certificate) throw new OperatorError("A node with --tls-ca needs --tls-cert and --tls-key too.");
  const env = realEnv(name, readLogLevel("info"));
  const address = addressOf(host, port);
  const onFailure = (error: Error): void => {
    // Nothing can be closed cleanly on a failed disk, and the other copies take over once this one is gone.
    env.log.error({ err: error }, "storage failed");
    process.exit(EXIT.failed);
  };

  const store = await openLevelStore(prepareDirectory(dir), onFailure);
  const routes = new NodeRoutes({ dir, secret, admin, env });
  const network = new WebSocketNetwork({
    certificate,
    trust: certificate && { ca },
    onRequest: (req, res) => void routes.serve(req, res),
  });
  const node = await StorageNode.start({ name, zone, store, network, address, secret, env, onFailure });
  routes.lifecycle = node.lifecycle;
  lifetime.defer(() => node.stop());
  lifetime.defer(() => node.lifecycle.drain());
  say(`Node ${name} is listening on ${address}`);
}
