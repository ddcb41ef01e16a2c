/** The definitions of `shardfeed nodes` and its subcommands. */
import type { Member } from "@shardfeed/core";
import type { Command } from "commander";
import { addClientCommand, TIMEOUT_SECONDS_MAX } from "../client/options.js";
import { addMember, integerIn, nodeName, repeatable } from "../terminal/flags.js";
import type { ChangeOptions } from "./nodes.js";

const actions = (): Promise<typeof import("./nodes.js")> => import("./nodes.js");

export function defineNodes(program: Command): void {
  const nodes = program.command("nodes").description("list, add, drain, remove and replace a running cluster's nodes");
  const addWaitingCommand = (name: string, description: string): Command =>
    addClientCommand(nodes, name, description).option(
      "--timeout <seconds>",
      "stop waiting after this long, with status 3; the moves go on",
      integerIn(1, TIMEOUT_SECONDS_MAX),
    );
  const addChangeCommand = (name: string, description: string): Command =>
    addWaitingCommand(name, description).option("--no-wait", "return as soon as the change is recorded");

  addClientCommand(nodes, "list", "show the nodes, and the moves under way").action(async (options: ChangeOptions) =>
    (await actions()).list(options),
  );
  addChangeCommand("add", "add running nodes, or make drained ones active again")
    .argument("<name=host:port...>", "each node, and where every other process reaches it", addMember)
    .option("--rebalance", "then give them their share of the copies")
    .action(async (members: Member[], options: ChangeOptions) => (await actions()).add(members, options));
  addChangeCommand("drain", "move every copy off nodes, which stay members")
    .argument("<name...>", "each node", repeatable(nodeName))
    .action(async (names: string[], options: ChangeOptions) => (await actions()).retire("drain", names, options));
  addChangeCommand("remove", "move every copy off nodes, and then remove them")
    .argument("<name...>", "each node", repeatable(nodeName))
    .action(async (names: string[], options: ChangeOptions) => (await actions()).retire("remove", names, options));
  addChangeCommand("replace", "rebuild the copies of a node that is gone for good, and then remove it")
    .argument("<name>", "the node that is gone", nodeName)
    .argument("[name=host:port]", "a running node to add in its place", addMember)
    .option("--accept-loss", "go on although it had the only copy of some range, which then starts empty")
    .action(async (name: string, successors: Member[] | undefined, options: ChangeOptions) =>
      (await actions()).replace(name, successors?.[0], options),
    );
  addChangeCommand("rebalance", "spread the copies evenly over the active nodes and their zones")
    .option("--stop", "end a rebalance after the moves under way")
    .action(async (options: ChangeOptions) => (await actions()).rebalance(options));
  addWaitingCommand("wait", "show progress until no copy is left to move").action(async (options: ChangeOptions) =>
    (await actions()).wait(options),
  );
}
