// Every way in that the docs offer, from a copy of the work tree. Slow: each installs the dependencies.
import { appendFileSync, cpSync, existsSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { Client } from "../support/cluster.js";
import { createDatabase, idsOf } from "../support/database.js";
import { announcementOf, useDir, usePorts, useProcess } from "../support/fixtures.js";
import { makeTempDir, Process, ROOT, removeTempDir, run } from "../support/processes.js";

const SLOW_MS = 300_000;
const env = { npm_config_prefer_offline: "true", npm_config_audit: "false", npm_config_fund: "false" };
const npm = (cwd, ...args) => run("npm", args, { cwd, env, timeoutMs: SLOW_MS });
const git = (cwd, ...args) => run("git", args, { cwd });

let repository;
beforeAll(async () => {
  repository = makeTempDir();
  const listed = await git(ROOT, "ls-files", "-z", "--cached", "--others", "--exclude-standard");
  for (const path of listed.split("\0").filter((each) => each && existsSync(join(ROOT, each)))) {
    cpSync(join(ROOT, path), join(repository, path));
  }
  await git(repository, "init");
  await git(repository, "add", ".");
  const settings = ["user.name=test", "user.email=test@example.test", "commit.gpgsign=false"];
  await git(repository, ...settings.flatMap((setting) => ["-c", setting]), "commit", "-m", "A copy to install");
});
afterAll(() => removeTempDir(repository));

async function freshClone() {
  const dir = useDir();
  await git(dir, "clone", repository, ".");
  return dir;
}

async function expectWorkingCluster(command, args, cwd) {
  const [port] = await usePorts(1);
  const child = useProcess(new Process(command, [...args, "--port", String(port)], { cwd, env }));
  const { url, pids } = await announcementOf(child, SLOW_MS);
  expect(url).toBe(`http://127.0.0.1:${port}`);
  expect(Object.keys(pids)).toEqual(["node1", "node2", "node3"]);
  const db = await createDatabase(new Client(url), "db");
  await db.write(["doc"]);
  expect(idsOf((await db.changes()).results)).toEqual(["doc"]);

  child.signal("SIGTERM");
  expect(await child.ended()).toMatchObject({ code: 0 });
}

describe("on a fresh clone", { timeout: SLOW_MS }, () => {
  test("`npm start` alone runs a cluster, and rebuilds when a source changes", async () => {
    const clone = await freshClone();
    await expectWorkingCluster("npm", ["start", "--"], clone);
    expect(await git(clone, "status", "--porcelain")).toBe("");

    appendFileSync(join(clone, "packages/cli/src/index.ts"), 'console.log("edited source");\n');
    expect(await npm(clone, "start", "--", "--help")).toContain("edited source");
  });

  test("`npm test` alone runs tests", async () => {
    const output = await npm(
      await freshClone(),
      "test",
      "--",
      "--no-color",
      "test/operations/cli.test.js",
      "-t",
      "version",
    );
    expect(output).toMatch(/Tests +1 passed/);
  });
});

describe("installed elsewhere, `shardfeed cluster` runs", { timeout: SLOW_MS }, () => {
  test("from the tarball, which holds only what was built", async () => {
    const target = useDir();
    const [{ filename, files }] = JSON.parse(
      await npm(await freshClone(), "pack", "--json", "--pack-destination", target),
    );
    const foreign = /^(test\/|packages\/\w+\/src\/|node_modules\/(?!@shardfeed\/))/;
    expect(files.filter(({ path }) => foreign.test(path))).toEqual([]);
    expect(files.map(({ path }) => path)).toContain("node_modules/@shardfeed/http/ui/index.html");

    await npm(target, "install", "--prefix", target, join(target, filename));
    await expectWorkingCluster(join(target, "node_modules/.bin/shardfeed"), ["cluster"], useDir());
  });

  test.each([
    ["from a git URL", [], "node_modules/.bin/shardfeed"],
    ["from a git URL, globally", ["--global"], "bin/shardfeed"],
  ])("%s", async (_, flags, bin) => {
    const target = useDir();
    await npm(target, "install", ...flags, "--prefix", target, `git+file://${repository}`);
    await expectWorkingCluster(join(target, bin), ["cluster"], useDir());
  });
});
