import { Command, Option } from "commander";
import type { ClusterOptions } from "./cluster/cluster.js";
import type { CoordinatorOptions } from "./coordinator/coordinator.js";
import type { NodeOptions } from "./node/node.js";
import { addNodesCommands } from "./nodes/program.js";
import { LOOPBACK } from "./server/address.js";
import { Lifetime } from "./server/lifetime.js";
import { requireSecret } from "./server/settings.js";
import { TLS_CA, TLS_CERT, TLS_KEY } from "./server/tls-options.js";
import {
  addMember,
  addOrigin,
  DRAIN_SECONDS_MAX,
  hostName,
  integerIn,
  KEEP_ALIVE_SECONDS_MAX,
  NODES_DEFAULT,
  NODES_MAX,
  nodeName,
  nonEmpty,
  PORT_MAX,
} from "./terminal/flags.js";
import { complain, say } from "./terminal/terminal.js";
import { addToolCommands } from "./tools-program.js";

const ENVIRONMENT_HELP = `
Environment:
  SHARDFEED_ADMIN         user:password. Turns access control on, and allows a --host beyond loopback
  SHARDFEED_CORS_ORIGINS  origins with commas between, for when there is no --cors-origin
  SHARDFEED_ETCD_USER     user:password for etcd; or SHARDFEED_ETCD_USER_FILE, a file that holds it
  SHARDFEED_SECRET        shared by the cluster's processes; "cluster" makes one up
  SHARDFEED_URL           the server that a command talks to, for when there is no --url
  SHARDFEED_LOG           debug, info, warn, error or silent (default: info; warn for "cluster")
  SHARDFEED_LOG_FORMAT    json or text (default: text on a terminal, otherwise json)
  SHARDFEED_ADMIN_FILE and SHARDFEED_SECRET_FILE name files that hold those values.`;

const CLIENT_HELP = `
Environment:
  SHARDFEED_URL     the server, for when there is no --url
  SHARDFEED_ADMIN   user:password to sign in with; or SHARDFEED_ADMIN_FILE, a file that holds it
  SHARDFEED_TLS_CA  certificates to trust, for when there is no --ca`;

const KEEP_ALIVE = new Option(
  "--keep-alive-seconds <seconds>",
  `how long an idle HTTP connection stays open, from 1 to ${KEEP_ALIVE_SECONDS_MAX} (default: 65)`,
)
  .env("SHARDFEED_KEEP_ALIVE_SECONDS")
  .argParser(integerIn(1, KEEP_ALIVE_SECONDS_MAX));

function environmentHelp({ options }: Command): string {
  return options.some(({ long }) => long === "--url") ? CLIENT_HELP : ENVIRONMENT_HELP;
}

/** Each command imports its own code when it runs, so that a node never loads the HTTP layer. */
export function buildProgram(version: string): Command {
  const program = new Command("shardfeed")
    .description("A sharded, replicated document store whose CouchDB-style _changes feed resumes exactly.")
    .version(version)
    .addHelpText("afterAll", ({ command }) => environmentHelp(command))
    .configureOutput({ outputError: (text) => complain(text.replace(/^error: /, "")) });

  program
    .command("cluster")
    .description("run a coordinator and its nodes on this machine")
    .option("--dir <dir>", "where the cluster keeps its data", nonEmpty, "./data")
    .option("--port <port>", "the HTTP port; 0 takes any free one", integerIn(0, PORT_MAX), 5984)
    .option("--host <host>", "the address for HTTP; the nodes stay on loopback", hostName, LOOPBACK)
    .option("--nodes <count>", `how many nodes (default: as last time, or ${NODES_DEFAULT})`, integerIn(1, NODES_MAX))
    .option("--cors-origin <origin>", "a web origin that may use the server; repeat for each", addOrigin)
    .addOption(KEEP_ALIVE)
    .addOption(TLS_CERT)
    .addOption(TLS_KEY)
    .action(async (options: ClusterOptions) => {
      await Lifetime.run(async (lifetime) =>
        (await import("./cluster/cluster.js")).startCluster(options, version, lifetime),
      );
    });

  program
    .command("node")
    .description("run one storage node")
    .requiredOption("--name <name>", "the name that the coordinator knows it by", nodeName)
    .requiredOption("--dir <dir>", "where the node keeps its data", nonEmpty)
    .requiredOption("--port <port>", "the port for the coordinator and other nodes", integerIn(1, PORT_MAX))
    .option("--host <host>", "the address to listen on", hostName, LOOPBACK)
    .option("--zone <zone>", "its rack or site; the copies of a range go to different zones", nodeName)
    .addOption(TLS_CERT)
    .addOption(TLS_KEY)
    .addOption(TLS_CA)
    .action(async (options: NodeOptions) => {
      await Lifetime.run(async (lifetime) => (await import("./node/node.js")).startNode(options, lifetime));
    });

  program
    .command("coordinator")
    .description("serve HTTP in front of nodes that run separately")
    .requiredOption("--dir <dir>", "where the coordinator keeps its catalog", nonEmpty)
    .requiredOption("--port <port>", "the HTTP port; 0 takes any free one", integerIn(0, PORT_MAX))
    .option("--node <name=host:port>", "a node; repeat for each. Optional once etcd has the members", addMember)
    .option("--etcd <url,...>", "share the catalog with other coordinators, through these members of an etcd")
    .option("--etcd-prefix <prefix>", "where in etcd the catalog is (default: /shardfeed)", nonEmpty)
    .option("--etcd-ca <file>", "the certificates that vouch for etcd, if not the system's", nonEmpty)
    .option("--etcd-cert <file>", "a client certificate for etcd", nonEmpty)
    .option("--etcd-key <file>", "the key of --etcd-cert", nonEmpty)
    .option("--host <host>", "the address to listen on", hostName, LOOPBACK)
    .option("--cors-origin <origin>", "a web origin that may use the server; repeat for each", addOrigin)
    .addOption(KEEP_ALIVE)
    .addOption(TLS_CERT)
    .addOption(TLS_KEY)
    .addOption(TLS_CA)
    .option(
      "--drain-seconds <seconds>",
      "after SIGTERM, how long to serve on while not ready",
      integerIn(0, DRAIN_SECONDS_MAX),
      0,
    )
    .action(async (options: CoordinatorOptions) => {
      await Lifetime.run(async (lifetime) =>
        (await import("./coordinator/coordinator.js")).startCoordinator(options, version, lifetime),
      );
    });

  addToolCommands(program);
  addNodesCommands(program);
  program
    .command("metrics-token")
    .description("print the bearer token for /_metrics that belongs to SHARDFEED_SECRET")
    .action(async () => say((await import("@shardfeed/wire")).metricsToken(requireSecret())));

  return program;
}
