// `validate=false`, with which an admin copies revisions past `validate_doc_update`.
import { expect, test } from "vitest";
import { Client } from "../support/cluster.js";
import { useCluster } from "../support/fixtures.js";

test("only an admin's replicated writes skip the validators, which still judge all others", async () => {
  const { http: root, url } = await useCluster({ nodes: 1, admin: "root:secret" });
  const signUp = async (name) => {
    await root.put(`/_users/org.couchdb.user:${name}`, { type: "user", name, roles: [], password: "pw" });
    return new Client(url, { auth: `${name}:pw` });
  };
  const [owner, member] = [await signUp("owner"), await signUp("member")];
  await root.put("/db");
  await root.put("/db/_security", { admins: { names: ["owner"] } });
  const copy = (http, _id, query, members) =>
    http.post("/db/_bulk_docs", { new_edits: false, docs: [{ _id, _rev: "1-a", ...members }] }, query);
  const skip = { validate: false };

  const rules = { validate_doc_update: "function () { throw { forbidden: 'closed' }; }" };
  expect((await copy(owner, "_design/rules", skip, rules)).body).toEqual([]);
  expect((await copy(owner, "judged")).body).toMatchObject([{ error: "forbidden", reason: "closed" }]);
  expect((await copy(owner, "a", skip)).body).toEqual([]);
  expect((await root.put("/db/b", { _rev: "1-a" }, { ...skip, new_edits: false })).status).toBe(201);

  expect((await copy(member, "c", skip)).status).toBe(403);
  expect((await copy(new Client(url), "c", skip)).status).toBe(401);
  expect((await root.put("/db/c", {}, skip)).status).toBe(400);
  expect((await root.post("/db/_bulk_docs", { docs: [{}] }, skip)).status).toBe(400);
  expect((await root.read("/db/_all_docs")).rows.map(({ id }) => id)).toEqual(["_design/rules", "a", "b"]);
});
