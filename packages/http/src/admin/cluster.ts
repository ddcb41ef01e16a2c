/** The cluster's members. A change is answered once it is recorded, and `GET /_cluster` tells how its moves go. */
import {
  ApiError,
  excerpt,
  isNodeName,
  type Member,
  NODE_NAME_RULE,
  parseNodeAddress,
  readJson,
} from "@shardfeed/core";
import { checkJsonType, readText } from "../server/body.js";
import { sendJson } from "../server/reply.js";
import { type Call, pathPart, type Route } from "../server/route.js";

const BODY_BYTES_MAX = 4096;

export const CLUSTER_ROUTES: readonly Route[] = [
  { path: "/_cluster", audience: "admin", methods: { GET: status } },
  { path: "/_cluster/rebalance", audience: "admin", methods: { POST: rebalance, DELETE: stopRebalancing } },
  { path: "/_cluster/nodes/:name", audience: "admin", methods: { GET: describe, PUT: add, DELETE: remove } },
  { path: "/_cluster/nodes/:name/drain", audience: "admin", methods: { POST: drain } },
  { path: "/_cluster/nodes/:name/replace", audience: "admin", methods: { POST: replace } },
];

async function status({ site, res }: Call): Promise<void> {
  const { nodes, rebalancing, busy, move, moves, waitingFor, skewMs } = await site.service.members.status();
  const listed = moves.map((each) => ({ ...each.move, waiting_for: each.waitingFor ?? null }));
  const body = { nodes, busy, rebalancing, move: move ?? null, waiting_for: waitingFor ?? null, moves: listed };
  sendJson(res, 200, { ...body, clock_skew_ms: skewMs }, { "Cache-Control": "no-store" });
}

async function describe(call: Call): Promise<void> {
  const name = nameOf(call);
  const node = (await call.site.service.members.status()).nodes.find((each) => each.name === name);
  if (!node) throw new ApiError("not_found", `There is no node ${name}.`);
  sendJson(call.res, 200, node, { "Cache-Control": "no-store" });
}

async function add(call: Call): Promise<void> {
  const { address } = await bodyOf(call, ["address"]);
  await call.site.service.members.add(memberOf(nameOf(call), address));
  sendJson(call.res, 201, { ok: true });
}

async function drain(call: Call): Promise<void> {
  await bodyOf(call, []);
  await call.site.service.members.retire(nameOf(call), "draining");
  sendJson(call.res, 202, { ok: true });
}

async function remove(call: Call): Promise<void> {
  await call.site.service.members.retire(nameOf(call), "leaving");
  sendJson(call.res, 202, { ok: true });
}

async function replace(call: Call): Promise<void> {
  const { name, address, accept_loss: acceptLoss = false } = await bodyOf(call, ["name", "address", "accept_loss"]);
  if (typeof acceptLoss !== "boolean") throw new ApiError("bad_request", "`accept_loss` must be true or false.");
  const successor = name === undefined && address === undefined ? undefined : memberOf(name, address);
  await call.site.service.members.replace(nameOf(call), { successor, acceptLoss });
  sendJson(call.res, 202, { ok: true });
}

async function rebalance(call: Call): Promise<void> {
  await bodyOf(call, []);
  await call.site.service.members.rebalance();
  sendJson(call.res, 202, { ok: true });
}

async function stopRebalancing({ site, res }: Call): Promise<void> {
  await site.service.members.rebalance(false);
  sendJson(res, 200, { ok: true });
}

function nameOf(call: Call): string {
  return checkedName(pathPart(call, "name"));
}

function checkedName(name: unknown): string {
  if (typeof name === "string" && isNodeName(name)) return name;
  throw new ApiError("bad_request", `The node's name is missing or wrong. ${NODE_NAME_RULE}`);
}

function memberOf(name: unknown, given: unknown): Member {
  const address = typeof given === "string" ? parseNodeAddress(given) : undefined;
  if (!address) throw new ApiError("bad_request", "`address` must be HOST:PORT, with a port from 1 to 65535.");
  return { name: checkedName(name), address };
}

/** No body is an empty one. A misspelt member must not pass for a setting. */
async function bodyOf<Name extends string>({ req }: Call, known: readonly Name[]): Promise<{ [_ in Name]?: unknown }> {
  if (req.method === "POST") checkJsonType(req);
  const body: { [_ in Name]?: unknown } = {};
  readJson((await readText(req, BODY_BYTES_MAX)) || "{}", "The body", (reader) =>
    reader.members("The body", (found) => {
      const name = known.find((each) => each === found);
      if (!name) throw new ApiError("bad_request", `The body may not have a member \`${excerpt(found)}\`.`);
      body[name] = JSON.parse(reader.value());
    }),
  );
  return body;
}
