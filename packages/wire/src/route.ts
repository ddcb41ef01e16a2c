/** What a coordinator tells a copy about why it was chosen for a request. */
import * as v from "valibot";
import { count, strings } from "./validation.js";

/** Release 0.1.0 fixed the form in which a role travels: four flags. Only this file reads or writes them. */
const FLAGS_BY_ROLE = {
  /** The copy served this reader's last batch, so it need not prove again that it is up to date. */
  continuing: { own: false, renew: false, fresh: false, force: false },
  /** It answers with every acknowledged write, but leaves the range with its owner. */
  replica: { own: false, renew: false, fresh: true, force: false },
  /** It was the owner when the coordinator last heard. If it no longer is, it takes the range over. */
  owner: { own: true, renew: false, fresh: true, force: false },
  /** The coordinator last used another owner, so the copy takes over even if it believes that it is the owner. */
  newOwner: { own: true, renew: true, fresh: true, force: false },
  /** Forced roles: every live copy has refused, and this one holds the most. It answers even if it cannot catch up. */
  forcedReplica: { own: false, renew: false, fresh: true, force: true },
  forcedOwner: { own: true, renew: false, fresh: true, force: true },
  forcedNewOwner: { own: true, renew: true, fresh: true, force: true },
} as const;

export type RouteRole = keyof typeof FLAGS_BY_ROLE;

export const route = v.object({
  /** The version of the database's record that the coordinator used. */
  version: count,
  /** The range's nodes that the coordinator can reach. */
  live: strings,
  own: v.boolean(),
  renew: v.boolean(),
  fresh: v.boolean(),
  force: v.boolean(),
});

export type Route = v.InferOutput<typeof route>;

export function routeAs(role: RouteRole, { version, live }: Pick<Route, "version" | "live">): Route {
  return { version, live, ...FLAGS_BY_ROLE[role] };
}

export function roleOf({ own, renew, fresh, force }: Route): RouteRole {
  if (!fresh && !force) return "continuing";
  if (!own) return force ? "forcedReplica" : "replica";
  if (renew) return force ? "forcedNewOwner" : "newOwner";
  return force ? "forcedOwner" : "owner";
}

export function isOwnerRole(role: RouteRole): boolean {
  return FLAGS_BY_ROLE[role].own;
}

export function isForced({ force }: Route): boolean {
  return force;
}
