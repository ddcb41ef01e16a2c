// The operations that have no random requests of their own. Each must be refused to a member, or be listed here.

/** These answer a member, and say nothing about any document's content. */
const WITHOUT_CONTENT = new Set([
  ...["/", "/_live", "/_ready", "/_up", "/_metrics", "/_uuids", "/_ui", "/_ui/{name}"].map((path) => `GET ${path}`),
  ...["GET", "POST", "DELETE"].map((method) => `${method} /_session`),
  ...["", "/_shards", "/_shards/{id}", "/_ranges", "/_seq/{token}", "/_revs_limit", "/_security"].map(
    (path) => `GET /{db}${path}`,
  ),
  "POST /{db}/_ensure_full_commit",
  // A `_local` document can have no attachments.
  ...["GET", "PUT", "DELETE"].map((method) => `${method} /{db}/_local/{id}/{name}`),
]);

/** The samples leave out what changes the cluster's members. No node has this name. */
const NODE_SAMPLES = [
  ["PUT", "", {}],
  ["DELETE", ""],
  ["POST", "/drain", {}],
  ["POST", "/replace", {}],
].map(([method, verb, body]) => [method, `/_cluster/nodes/{node}${verb}`, `/_cluster/nodes/absent${verb}`, { body }]);

/** Sends the sample of each operation but those in `skipped`. */
export async function askOtherRoutes(world, user, skipped) {
  for (const [method, described, path, options] of [...world.samples, ...NODE_SAMPLES]) {
    const operation = `${method} ${described}`;
    if (skipped.has(operation)) continue;
    const { status } = await world.read(user, operation, { ...options, path });
    const problem = `${operation} answers a member, so it needs random requests in this test`;
    world.check(status === 401 || status === 403 || WITHOUT_CONTENT.has(operation), problem);
  }
}
