// The documented rotation of the cluster's secret, one process at a time.
import { metricsToken } from "@shardfeed/wire";
import { expect, test } from "vitest";
import { Client, COORDINATOR, until } from "../support/cluster.js";
import { useCluster } from "../support/fixtures.js";

test("processes, cookies and scrapes outlast a rotation, after which the old secret opens nothing", async () => {
  const cluster = await useCluster({ nodes: 2, admin: "root:secret", secret: "old" });
  const get = (name, path, headers) => new Client(cluster.httpOf(name).url).request("GET", path, { headers });
  const cookieOf = ({ headers }) => ({ cookie: headers["set-cookie"][0].split(";")[0] });
  const scrapes = async (name, secret) =>
    (await get(name, "/_metrics", { authorization: `Bearer ${metricsToken(secret)}` })).text.includes("ledger");
  async function restart(name, env) {
    await cluster.kill(name);
    await cluster.start(name, { env });
    // With `w=2`, a 201 shows that the two nodes also reach each other.
    await until(async () => (await cluster.http.post("/ledger", {}, { w: 2 })).status === 201);
  }
  await cluster.http.put("/ledger?q=1&n=2");
  const first = cookieOf(await cluster.http.post("/_session", { name: "root", password: "secret" }));

  for (const name of ["node1", COORDINATOR, "node2"]) {
    await restart(name, { SHARDFEED_SECRET: "new", SHARDFEED_PREVIOUS_SECRET: "old" });
    expect([await scrapes(name, "old"), await scrapes(name, "new")]).toEqual([true, true]);
  }
  const renewed = cookieOf(await get(COORDINATOR, "/_session", first));
  for (const name of ["node1", COORDINATOR]) {
    await restart(name, { SHARDFEED_SECRET: "new" });
    expect([await scrapes(name, "old"), await scrapes(name, "new")]).toEqual([false, true]);
  }

  expect((await get(COORDINATOR, "/_session", renewed)).body.userCtx.name).toBe("root");
  expect((await get(COORDINATOR, "/_session", first)).body.userCtx.name).toBeNull();
  await cluster.kill("node2");
  await cluster.start("node2", { connected: false });
  await until(() => cluster.output(COORDINATOR).includes("SHARDFEED_SECRET differ"));
});
