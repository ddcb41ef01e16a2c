/**
 * The list of commands, and the help that they share. Each `command.ts` holds only a definition, and imports the
 * command's code when it runs, so that a node never loads the HTTP layer.
 */
import { Command } from "commander";
import { defineBackup } from "./backup/command.js";
import { defineCluster } from "./cluster/command.js";
import { defineConsume } from "./consume/command.js";
import { defineConsumers } from "./consumers/command.js";
import { defineCoordinator } from "./coordinator/command.js";
import { defineDemo } from "./demo/command.js";
import { defineDump } from "./dump/command.js";
import { defineLoad } from "./load/command.js";
import { defineMetricsToken } from "./metrics-token/command.js";
import { defineMirror, MIRROR_HELP } from "./mirror/command.js";
import { defineNode } from "./node/command.js";
import { defineNodes } from "./nodes/command.js";
import { defineReshard } from "./reshard/command.js";
import { defineRestore } from "./restore/command.js";
import { defineStatus } from "./status/command.js";
import { defineTail } from "./tail/command.js";
import { printError } from "./terminal/output.js";
import { defineToken } from "./token/command.js";
import { defineVerify } from "./verify/command.js";

const ENVIRONMENT_HELP = `
Environment:
  SHARDFEED_ADMIN            user:password. Turns access control on, and allows a --host beyond loopback
  SHARDFEED_CORS_ORIGINS     origins with commas between, for when there is no --cors-origin
  SHARDFEED_TRUSTED_PROXIES  addresses with commas between, for when there is no --trusted-proxy
  SHARDFEED_ETCD_USER        user:password for etcd; or SHARDFEED_ETCD_USER_FILE, a file that holds it
  SHARDFEED_SECRET           shared by the cluster's processes; "cluster" makes one up
  SHARDFEED_PREVIOUS_SECRET  accepted too, while the secret is rotated
  SHARDFEED_URL              the server that a command talks to, for when there is no --url
  SHARDFEED_LOG              debug, info, warn, error or silent (default: info; warn for "cluster")
  SHARDFEED_LOG_FORMAT       json or text (default: text on a terminal, otherwise json)
  SHARDFEED_LOG_REQUESTS     true stands for --log-requests
  SHARDFEED_ADMIN_FILE, SHARDFEED_SECRET_FILE and SHARDFEED_PREVIOUS_SECRET_FILE name files that hold those values.`;

const CLIENT_HELP = `
Environment:
  SHARDFEED_URL     the server, for when there is no --url
  SHARDFEED_ADMIN   user:password to sign in with; or SHARDFEED_ADMIN_FILE, a file that holds it
  SHARDFEED_TLS_CA  certificates to trust, for when there is no --ca`;

function environmentHelp(command: Command): string {
  if (command.name() === "mirror") return MIRROR_HELP;
  return command.options.some(({ long }) => long === "--url") ? CLIENT_HELP : ENVIRONMENT_HELP;
}

export function buildProgram(version: string): Command {
  const program = new Command("shardfeed")
    .description("A sharded, replicated document store whose CouchDB-style _changes feed resumes exactly.")
    .version(version)
    .addHelpText("afterAll", ({ command }) => environmentHelp(command))
    .configureOutput({ outputError: (text) => printError(text.replace(/^error: /, "")) });
  defineCluster(program, version);
  defineNode(program);
  defineCoordinator(program, version);
  defineTail(program);
  defineConsume(program);
  defineConsumers(program);
  defineLoad(program);
  defineDump(program);
  defineMirror(program);
  defineBackup(program);
  defineRestore(program);
  defineStatus(program);
  defineVerify(program);
  defineToken(program);
  defineDemo(program, version);
  defineNodes(program);
  defineReshard(program);
  defineMetricsToken(program);
  return program;
}
