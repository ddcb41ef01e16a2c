/** The requests by which a coordinator learns what a node holds, and tells it of the members and the databases. */
import { MEMBER_STATES, type Membership } from "@shardfeed/core";
import * as v from "valibot";
import { count, databaseRecord, list, nothing, strings } from "./shapes.js";

const membership: v.GenericSchema<unknown, Membership> = v.object({
  version: count,
  members: list(
    v.object({
      name: v.string(),
      address: v.string(),
      zone: v.string(),
      state: v.picklist(MEMBER_STATES),
      protocol: v.optional(count),
      unverified: v.optional(v.boolean()),
    }),
  ),
  rebalancing: v.boolean(),
  floor: v.optional(count),
});

export const MEMBERSHIP_REQUESTS = {
  inventory: {
    params: nothing,
    result: v.object({
      serverUuid: v.string(),
      zone: v.string(),
      membership,
      databases: list(databaseRecord),
      dropped: strings,
      /** The node cannot tell that it is at the address that `membership` has for it. Release 0.1.0 never can. */
      displaced: v.optional(v.boolean(), true),
      /** The lowest protocol level among the coordinators that are connected to the node. */
      coordinatorProtocol: v.optional(count),
    }),
  },
  configure: {
    params: v.object({
      serverUuid: v.string(),
      membership,
      databases: list(databaseRecord),
      /** The databases that are being created now, whose empty copies therefore lack nothing. */
      created: strings,
      dropped: strings,
    }),
    result: nothing,
  },
} as const;
