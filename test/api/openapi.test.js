// docs/openapi.yaml lists every route, and each route answers as it is described there.
import { readFileSync } from "node:fs";
import Ajv from "ajv/dist/2020.js";
import { expect, test } from "vitest";
import { parse } from "yaml";
import { ROUTES } from "../../packages/http/dist/app.js";
import { COORDINATOR, prepareCluster } from "../support/cluster.js";
import { stopAfterTest } from "../support/fixtures.js";
import { samplesOn } from "../support/samples.js";

function resolve(node, root = node) {
  if (typeof node !== "object" || node === null) return node;
  if (Array.isArray(node)) return node.map((item) => resolve(item, root));
  if (node.$ref)
    return resolve(
      node.$ref
        .split("/")
        .slice(1)
        .reduce((at, key) => at[key], root),
      root,
    );
  return Object.fromEntries(Object.entries(node).map(([key, value]) => [key, resolve(value, root)]));
}

const { paths } = resolve(parse(readFileSync(new URL("../../docs/openapi.yaml", import.meta.url), "utf8")));
const operations = new Map(
  Object.entries(paths).flatMap(([path, { parameters: _, ...methods }]) =>
    Object.entries(methods).map(([method, operation]) => [
      `${method.replace("x-", "").toUpperCase()} ${path}`,
      operation,
    ]),
  ),
);

test("the description has the paths and methods of the route table", () => {
  const unnamed = (operation) => operation.replace(/[:*]\w+|{\w+}/g, "{}");
  // A pattern stands for routes of CouchDB's that are refused or redirected.
  const served = ROUTES.filter(({ path }) => !(path instanceof RegExp)).flatMap(({ path, methods }) =>
    [path].flat().flatMap((each) => Object.keys(methods).map((method) => `${method} ${each}`)),
  );
  expect([...operations.keys()].map(unnamed).sort()).toEqual(served.map(unnamed).sort());
});

test("every operation answers as it is described", async () => {
  const cluster = stopAfterTest(await prepareCluster({ nodes: 3, admin: "admin:secret" }));
  const start = (name, given) => cluster.start(name, { connected: false, given });
  await Promise.all([start("node1"), start("node2"), start("node3"), start(COORDINATOR, ["node1"])]);
  await cluster.untilLive(["node1"]);
  const ajv = new Ajv({ allowUnionTypes: true });
  const untried = new Set(operations.keys());

  async function check([method, described, path, options = {}]) {
    const name = `${method} ${described}`;
    untried.delete(name);
    const { responses, parameters = [], requestBody } = operations.get(name);
    const { status, headers, body, text } = await cluster.http.request(method, path, options);
    const conforms = (schema, value) =>
      expect.soft(ajv.validate(schema, value), `${name}: ${ajv.errorsText()} ${text}`).toBe(true);
    expect
      .soft(
        parameters.map((each) => each.name),
        name,
      )
      .toEqual(expect.arrayContaining(Object.keys(options.query ?? {})));
    if (typeof options.body === "object") conforms(requestBody.content["application/json"].schema, options.body);
    expect.soft(status in responses, `${name}: ${status} ${text}`).toBe(!options.refused);
    const { content } = responses[status] ?? responses.default;
    const media = content["*/*"] ?? content[headers["content-type"].split(";")[0]];
    expect(media, `${name}: ${headers["content-type"]}`).toBeDefined();
    if (media.schema) conforms(media.schema, body);
  }

  for (const sample of await samplesOn(cluster.http, "db")) await check(sample);
  const ofNode = (method, node, verb, body) =>
    check([method, `/_cluster/nodes/{node}${verb}`, `/_cluster/nodes/${node}${verb}`, { body }]);
  for (const node of ["node2", "node3"])
    await ofNode("PUT", node, "", { address: `127.0.0.1:${cluster.portOf(node)}` });
  await ofNode("POST", "node2", "/drain", {});
  await ofNode("DELETE", "node2", "");
  await cluster.kill("node3");
  await expect.poll(async () => (await cluster.http.read("/_cluster/nodes/node3")).live).toBe(false);
  await ofNode("POST", "node3", "/replace", { accept_loss: false });
  expect([...untried]).toEqual([]);
});
