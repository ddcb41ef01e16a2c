// Runs the code of docs/guides/offline-apps.md.
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { expect, onTestFinished, test } from "vitest";
import { Client } from "../support/client.js";
import { Database } from "../support/database.js";
import { contentsOf } from "../support/devices.js";
import { useDir, useProcess } from "../support/fixtures.js";
import { Process, ROOT } from "../support/processes.js";
import { sharedCluster } from "../support/shared-cluster.js";

const GUIDE = readFileSync(join(ROOT, "docs/guides/offline-apps.md"), "utf8");
const FILES = ["todos.mjs", "admin.mjs", "try.mjs"];
const moduleAt = (...path) => JSON.stringify(pathToFileURL(join(...path)).href);

/** Saves the guide's files, for this server and with PouchDB in memory. */
function saveGuide(url) {
  const dir = useDir();
  for (const [index, [, code]] of [...GUIDE.matchAll(/^```js\n(.*?)^```/gms)].entries()) {
    const text = code
      .replace("http://127.0.0.1:5984", url)
      .replace('PouchDB from "pouchdb"', `{ PouchDB } from ${moduleAt(ROOT, "test/support/pouchdb.js")}`)
      .replace('"shardfeed/client"', moduleAt(ROOT, "packages/client/dist/index.js"));
    writeFileSync(join(dir, FILES[index]), text);
  }
  return dir;
}

test("the example prints what the guide says", async () => {
  const cwd = saveGuide((await sharedCluster()).url);
  const result = await useProcess(new Process(process.execPath, ["try.mjs"], { cwd })).ended();
  expect(result).toMatchObject({ code: 0, stdout: "[ 'Buy milk' ]\n[]\n" });
});

test("three users join and leave teams while a node dies, and each ends with exactly their to-dos", async () => {
  const cluster = await sharedCluster();
  const dir = saveGuide(cluster.url);
  const [{ openTodos }, { setUp, addUser, setTeams }] = await Promise.all(
    FILES.slice(0, 2).map((file) => import(pathToFileURL(join(dir, file)).href)),
  );
  const teams = { ann: ["home"], bob: ["home", "work"], cat: ["work"] };
  const names = Object.keys(teams);
  await setUp();
  for (const name of names) await addUser(name, "pw").then(() => setTeams(name, teams[name]));

  const [unsaved, errors, apps] = [[], [], {}];
  const open = (name) => {
    const onUnsaved = (_id, todo) => todo && unsaved.push(todo.title);
    apps[name] = openTodos(name, "pw", { onUnsaved, onError: (error) => errors.push(error) });
  };
  for (const name of names) open(name);
  onTestFinished(() => Promise.all(names.map((name) => apps[name].close())));

  // What the server must hold, kept apart from anything that the server says.
  const model = {};
  const add = async (name, title, team) => {
    const id = await apps[name].add(title, team);
    model[id] = { title, done: false, channels: [team ? `role:${team}` : `user:${name}`] };
    return id;
  };
  const finish = (name, id) => apps[name].finish(id).then(() => Object.assign(model[id], { done: true }));
  const changeTeams = (name, now) => setTeams(name, now).then(() => Object.assign(teams, { [name]: now }));
  const dueTo = (name) => {
    const own = [`user:${name}`, ...teams[name].map((team) => `role:${team}`)];
    return Object.fromEntries(Object.entries(model).filter(([, { channels }]) => own.includes(channels[0])));
  };
  const db = new Database(cluster.http, "/todos");
  const settle = async (online = names) => {
    await expect.poll(() => contentsOf(db)).toEqual(model);
    for (const name of online) await expect.poll(() => contentsOf(apps[name].local)).toEqual(dueTo(name));
  };

  const [home, work] = [[], []];
  for (let n = 0; n < 8; n++) {
    home.push(await add("ann", `home ${n}`, "home"));
    work.push(await add("cat", `work ${n}`, "work"));
  }
  for (const name of names) await add(name, `private to ${name}`);
  await settle();

  await apps.bob.close();
  await apps.bob.finish(work[0]);
  await db.untilReplicated();
  const [{ owner }] = Object.values(await db.ranges());
  await Promise.all([changeTeams("ann", ["home", "work"]), finish("cat", work[1]), finish("ann", home[0])]);
  await Promise.all([cluster.kill(owner), add("cat", "while it dies", "work")]);
  await changeTeams("bob", ["home"]);
  await changeTeams("cat", ["home", "work"]);
  open("bob");
  await settle();
  expect(unsaved).toEqual(["work 0"]);

  await Promise.all([changeTeams("ann", ["work"]), changeTeams("bob", ["home", "work"])]);
  await apps.cat.move(home[1], "work");
  model[home[1]].channels = ["role:work"];
  await apps.cat.move(work[2]);
  model[work[2]].channels = ["user:cat"];
  await settle();

  // Bob edits to-dos that have left his device and returned.
  await finish("bob", work[3]);
  await apps.bob.remove(work[4]);
  delete model[work[4]];
  await Promise.all([changeTeams("ann", ["home"]), changeTeams("cat", [])]);
  await settle();
  for (const name of names) {
    const asUser = new Database(new Client(cluster.url, { auth: `${name}:pw` }), db.path);
    expect(await contentsOf(asUser)).toEqual(dueTo(name));
  }
  expect((await db.changes({ style: "all_docs" })).results.filter(({ changes }) => changes.length > 1)).toEqual([]);
  expect([unsaved, errors]).toEqual([["work 0"], []]);
});
