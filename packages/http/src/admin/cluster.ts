/** The routes for the cluster's members. A change is answered once recorded, and `GET /_cluster` shows its progress. */
import { ApiError, isNodeName, type Member, NODE_NAME_RULE, parseNodeAddress } from "@shardfeed/core";
import { type Call, pathParam } from "../server/call.js";
import { NO_STORE, sendJson } from "../server/reply.js";
import { readFields } from "./fields.js";
import { describeReshard } from "./reshard.js";

export function membership({ server, res }: Call): void {
  const { members, live, gone } = server.service.databases.membership();
  sendJson(res, 200, { all_nodes: live, cluster_nodes: [...members, ...gone] });
}

export async function status({ server, res }: Call): Promise<void> {
  const { nodes, rebalancing, busy, move, moves, waitingFor, skewMs } = await server.service.members.status();
  const listed = moves.map((each) => ({ ...each.move, waiting_for: each.waitingFor ?? null }));
  const body = { nodes, busy, rebalancing, move: move ?? null, waiting_for: waitingFor ?? null, moves: listed };
  const reshards = server.service.reshards
    .list()
    .map((each) => ({ database: each.database, ...describeReshard(each) }));
  sendJson(res, 200, { ...body, reshards, clock_skew_ms: skewMs }, NO_STORE);
}

export async function getNode(call: Call): Promise<void> {
  const name = nodeName(call);
  const node = (await call.server.service.members.status()).nodes.find((each) => each.name === name);
  if (!node) throw new ApiError("not_found", `There is no node ${name}.`);
  sendJson(call.res, 200, node, NO_STORE);
}

export async function addNode(call: Call): Promise<void> {
  const { address } = await readFields(call, ["address"]);
  await call.server.service.members.add(parseMember(nodeName(call), address));
  sendJson(call.res, 201, { ok: true });
}

export async function drainNode(call: Call): Promise<void> {
  await readFields(call, []);
  await call.server.service.members.retire(nodeName(call), "draining");
  sendJson(call.res, 202, { ok: true });
}

export async function removeNode(call: Call): Promise<void> {
  await call.server.service.members.retire(nodeName(call), "leaving");
  sendJson(call.res, 202, { ok: true });
}

export async function replaceNode(call: Call): Promise<void> {
  const { name, address, accept_loss: acceptLoss = false } = await readFields(call, ["name", "address", "accept_loss"]);
  if (typeof acceptLoss !== "boolean") throw new ApiError("bad_request", "`accept_loss` must be true or false.");
  const successor = name === undefined && address === undefined ? undefined : parseMember(name, address);
  await call.server.service.members.replace(nodeName(call), { successor, acceptLoss });
  sendJson(call.res, 202, { ok: true });
}

export async function rebalance(call: Call): Promise<void> {
  await readFields(call, []);
  await call.server.service.members.rebalance();
  sendJson(call.res, 202, { ok: true });
}

export async function stopRebalancing({ server, res }: Call): Promise<void> {
  await server.service.members.rebalance(false);
  sendJson(res, 200, { ok: true });
}

function nodeName(call: Call): string {
  return checkNodeName(pathParam(call, "name"));
}

function checkNodeName(name: unknown): string {
  if (typeof name === "string" && isNodeName(name)) return name;
  throw new ApiError("bad_request", `The node's name is missing or wrong. ${NODE_NAME_RULE}`);
}

function parseMember(name: unknown, given: unknown): Member {
  const address = typeof given === "string" ? parseNodeAddress(given) : undefined;
  if (!address) throw new ApiError("bad_request", "`address` must be HOST:PORT, with a port from 1 to 65535.");
  return { name: checkNodeName(name), address };
}
