/** `GET /_active_tasks`, which CouchDB's monitoring tools poll. */
import type { Call } from "../server/call.js";
import { NO_STORE, sendJson } from "../server/reply.js";

/** The server runs none of CouchDB's indexers and replicators. Its moves are listed by `GET /_cluster`. */
export function activeTasks({ res }: Call): void {
  sendJson(res, 200, [], NO_STORE);
}
