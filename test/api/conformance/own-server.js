// The Shardfeed cluster that the cases run against when no other server is named.
import { startCluster } from "../../support/cluster.js";

const ADMIN = "admin:conformance";

/** Resolves to the cluster, and to its URL with the admin's credentials. */
export async function startServer() {
  const cluster = await startCluster({ admin: ADMIN });
  return { cluster, url: cluster.url.replace("//", `//${ADMIN}@`) };
}
