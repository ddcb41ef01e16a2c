/** The requests by which a coordinator learns what a node holds, and tells it of the members and the databases. */
import * as v from "valibot";
import { databaseRecord, list, membership, nothing, strings } from "./shapes.js";

export const MEMBERSHIP_REQUESTS = {
  inventory: {
    params: nothing,
    result: v.object({
      serverUuid: v.string(),
      zone: v.string(),
      membership,
      databases: list(databaseRecord),
      dropped: strings,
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
