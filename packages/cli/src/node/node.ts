/** `shardfeed node`: runs a storage node on LevelDB and WebSockets. */
import { OperatorError } from "@shardfeed/core";
import { openLevelStore, StorageNode } from "@shardfeed/node";
import { WebSocketNetwork } from "@shardfeed/wire";
import { tuneCompiler } from "../server/compiler.js";
import { realEnv } from "../server/env.js";
import { prepareDirectory } from "../server/files.js";
import type { Lifetime } from "../server/lifetime.js";
import { formatAddress } from "../server/options.js";
import { readAdmin, readLogLevel, readPreviousSecret, requireSecret } from "../server/settings.js";
import { readAuthority, readCertificate, type TlsFlags } from "../server/tls.js";
import { EXIT } from "../terminal/exit.js";
import { print } from "../terminal/output.js";
import { NodeRoutes } from "./routes.js";

export interface NodeOptions extends TlsFlags {
  readonly name: string;
  readonly zone?: string;
  readonly dir: string;
  readonly host: string;
  readonly port: number;
}

export async function startNode(options: NodeOptions, lifetime: Lifetime): Promise<void> {
  const { name, zone, dir, host, port } = options;
  const secrets = { secret: requireSecret(), previousSecret: readPreviousSecret() };
  const admin = readAdmin();
  const [certificate, ca] = [readCertificate(options), readAuthority(options)];
  if (ca && !certificate) throw new OperatorError("A node with --tls-ca needs --tls-cert and --tls-key too.");
  const env = realEnv(name, readLogLevel("info"));
  const address = formatAddress(host, port);
  const onFailure = (error: Error): void => {
    // Nothing can be closed cleanly on a failed disk, and the other copies take over once this one is gone.
    env.log.error({ err: error }, "storage failed");
    process.exit(EXIT.failed);
  };

  const store = await openLevelStore(prepareDirectory(dir), onFailure);
  const routes = new NodeRoutes({ dir, secrets, admin, env });
  const onRequest = routes.serve.bind(routes);
  const network = new WebSocketNetwork({ certificate, trust: certificate && { ca }, onRequest });
  const node = await StorageNode.start({ name, zone, store, network, address, ...secrets, env, onFailure });
  routes.lifecycle = node.lifecycle;
  lifetime.defer(() => node.stop());
  lifetime.defer(() => node.lifecycle.drain());
  tuneCompiler();
  print(`Node ${name} is listening on ${address}`);
}
