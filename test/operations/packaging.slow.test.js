// Every way to install and start Shardfeed that the docs offer, tried on a copy of the work tree.
// The installs need the npm registry and are slow, so they all begin at once, and each test waits for its own.
import { appendFileSync, cpSync, existsSync, mkdirSync, renameSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { Client } from "../support/cluster.js";
import { createDatabase, idsOf } from "../support/database.js";
import { announcementOf, useDir, usePorts, useProcess } from "../support/fixtures.js";
import { makeTempDir, Process, ROOT, removeTempDir, run } from "../support/processes.js";

const SLOW_MS = 600_000;
const env = { npm_config_prefer_offline: "true", npm_config_audit: "false", npm_config_fund: "false" };
const npm = (cwd, ...args) => run("npm", args, { cwd, env, timeoutMs: SLOW_MS });
const git = (cwd, ...args) => run("git", args, { cwd });

let scratch;
let clone;
/** Resolves with what `npm pack --json` says of the tarball. */
let packed;
/** For each way to install, a promise of the installed command's path. */
const installed = {};

function makeDir(name) {
  const dir = join(scratch, name);
  mkdirSync(dir);
  return dir;
}

async function commitWorkTree(repository) {
  const listed = await git(ROOT, "ls-files", "-z", "--cached", "--others", "--exclude-standard");
  for (const path of listed.split("\0").filter((each) => each && existsSync(join(ROOT, each)))) {
    cpSync(join(ROOT, path), join(repository, path));
  }
  await git(repository, "init");
  await git(repository, "add", ".");
  const settings = ["user.name=test", "user.email=test@example.test", "commit.gpgsign=false"];
  await git(repository, ...settings.flatMap((setting) => ["-c", setting]), "commit", "-m", "A copy to install");
}

async function installWithNpm(name, source, ...flags) {
  const target = makeDir(name);
  await npm(target, "install", ...flags, "--prefix", target, await source);
  return join(target, flags.includes("--global") ? "bin" : "node_modules/.bin", "shardfeed");
}

async function installWithYarn(source) {
  const [tool, target] = [makeDir("yarn"), makeDir("yarn-project")];
  await npm(tool, "install", "--ignore-scripts", "--prefix", tool, "yarn@1");
  writeFileSync(join(target, "package.json"), "{}");
  const registry = (await npm(tool, "config", "get", "registry")).trim();
  const args = ["add", "--non-interactive", "--cache-folder", join(tool, "cache"), await source];
  const options = { cwd: target, env: { YARN_REGISTRY: registry }, timeoutMs: SLOW_MS };
  await run(join(tool, "node_modules/.bin/yarn"), args, options);
  return join(target, "node_modules/.bin/shardfeed");
}

beforeAll(async () => {
  scratch = makeTempDir();
  const repository = makeDir("repository");
  await commitWorkTree(repository);
  clone = makeDir("clone");
  await git(clone, "clone", repository, ".");

  // The repository has no node_modules, so this is also `npm pack` on a fresh clone. Its one built file is stale.
  mkdirSync(join(repository, "packages/cli/dist"));
  writeFileSync(join(repository, "packages/cli/dist/stale.js"), "");
  packed = npm(repository, "pack", "--json", "--pack-destination", scratch).then((json) => JSON.parse(json)[0]);
  const tarball = packed.then(({ filename }) => join(scratch, filename));
  Object.assign(installed, {
    "npm from the tarball": installWithNpm("tarball", tarball),
    "npm from the tarball, globally": installWithNpm("tarball-global", tarball, "--global"),
    "Yarn 1 from the tarball": installWithYarn(tarball),
    "npm from a git URL": installWithNpm("git", `git+file://${repository}`),
    "npm from a git URL, globally": installWithNpm("git-global", `git+file://${repository}`, "--global"),
  });
  // A failure is reported by the test that waits for it, and must not count as unhandled until then.
  for (const promise of [tarball, ...Object.values(installed)]) promise.catch(() => {});
});

afterAll(async () => {
  await Promise.allSettled(Object.values(installed));
  removeTempDir(scratch);
}, SLOW_MS);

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

// These tests share one clone, and each goes on from the one before.
describe("in a clone", { timeout: SLOW_MS }, () => {
  const inCli = (path) => join(clone, "packages/cli", path);

  test("`npm start` alone installs, builds and runs a cluster", async () => {
    await expectWorkingCluster("npm", ["start", "--"], clone);
    expect(await git(clone, "status", "--porcelain")).toBe("");
  });

  test("`npm start` rebuilds an edited source", async () => {
    appendFileSync(inCli("src/index.ts"), 'console.log("edited source");\n');
    writeFileSync(inCli("src/before.ts"), "export {};\n");
    expect(await npm(clone, "start", "--", "--help")).toContain("edited source");
    expect(existsSync(inCli("dist/before.js"))).toBe(true);
  });

  test("`npm test` deletes the output of a moved source, and runs tests", async () => {
    renameSync(inCli("src/before.ts"), inCli("src/after.ts"));
    const output = await npm(clone, "test", "--", "--no-color", "packages/cli/test/nodes-status.test.js");
    expect(output).toMatch(/Test Files +1 passed \(1\)/);
    const built = ["before.js", "before.d.ts", "after.js"].filter((file) => existsSync(inCli(`dist/${file}`)));
    expect(built).toEqual(["after.js"]);
  });

  test("`npm run build` rewrites nothing that is up to date", async () => {
    const { mtimeMs } = statSync(inCli("dist/index.js"));
    await npm(clone, "run", "build");
    expect(statSync(inCli("dist/index.js")).mtimeMs).toBe(mtimeMs);
  });
});

describe("installed elsewhere", { timeout: SLOW_MS }, () => {
  test("the tarball holds only what was built from the present sources", async () => {
    const paths = (await packed).files.map(({ path }) => path);
    const unwanted = /^(test\/|packages\/\w+\/src\/|node_modules\/(?!@shardfeed\/))|\/dist\/stale\.js$/;
    expect(paths.filter((path) => unwanted.test(path))).toEqual([]);
    expect(paths).toContain("node_modules/@shardfeed/http/ui/index.html");
  });

  test.each(["npm from the tarball", "Yarn 1 from the tarball", "npm from a git URL"])(
    "`shardfeed/client` is imported, with its types, after an install by %s",
    async (way) => {
      const cwd = join(await installed[way], "../../..");
      const source = `import { Shardfeed } from "shardfeed/client";
        console.log(new Shardfeed("http://127.0.0.1").database("books").name);`;
      writeFileSync(join(cwd, "use.mts"), source);
      expect(await run(process.execPath, ["--input-type=module", "-e", source], { cwd })).toBe("books\n");
      const flags = ["--noEmit", "--strict", "--module", "nodenext", "use.mts"];
      await run(process.execPath, [join(ROOT, "node_modules/typescript/bin/tsc"), ...flags], { cwd });
      const name = await run(process.execPath, ["-p", 'require("shardfeed/package.json").name'], { cwd });
      expect(name).toBe("shardfeed\n");
    },
  );

  test.each([
    "npm from the tarball",
    "npm from the tarball, globally",
    "Yarn 1 from the tarball",
    "npm from a git URL",
    "npm from a git URL, globally",
  ])("`shardfeed cluster` runs after an install by %s", async (way) => {
    await expectWorkingCluster(await installed[way], ["cluster"], useDir());
  });
});
