// Builds release 0.1.0 from this repository's history, against this checkout's third-party modules, without the network.
//
//   if (hasFirstRelease("the upgrades")) await startCluster({ bin: await buildFirstRelease() });
import { spawnSync } from "node:child_process";
import { existsSync, mkdirSync, mkdtempSync, readdirSync, renameSync, rmSync, symlinkSync } from "node:fs";
import { dirname, join } from "node:path";
import { ROOT, run } from "./processes.js";
import { reportSkipped } from "./programs.js";

const COMMIT = "96fb885";
/** Inside node_modules, so that Node and the compiler find the third-party modules by looking upwards. */
const HOME = join(ROOT, "node_modules/.cache", `shardfeed-${COMMIT}`);
const BUILD_MS_MAX = 120_000;

/**
 * Whether the release's commit is in this clone. If not, this reports that `what` is skipped.
 * @param {string} what
 */
export function hasFirstRelease(what) {
  const tree = `${COMMIT}:packages/cli`;
  if (spawnSync("git", ["cat-file", "-e", tree], { cwd: ROOT }).status === 0) return true;
  reportSkipped(what, `release 0.1.0 is built from commit ${COMMIT}, which only a full clone has`);
  return false;
}

/** Resolves with the path of the release's command. */
export async function buildFirstRelease() {
  if (!existsSync(HOME)) await build();
  return join(HOME, "packages/cli/bin/shardfeed.js");
}

/** Builds in another directory and then renames it, so that an interrupted or concurrent build is never seen half done. */
async function build() {
  mkdirSync(dirname(HOME), { recursive: true });
  const dir = mkdtempSync(`${HOME}-`);
  try {
    const archive = join(dir, "source.tar");
    await run("git", ["archive", "--output", archive, COMMIT, "packages", "package.json", "tsconfig.json"], {
      cwd: ROOT,
    });
    await run("tar", ["-xf", archive], { cwd: dir });
    const scope = join(dir, "node_modules/@shardfeed");
    mkdirSync(scope, { recursive: true });
    for (const entry of readdirSync(join(dir, "packages"), { withFileTypes: true })) {
      if (entry.isDirectory()) symlinkSync(join("../../packages", entry.name), join(scope, entry.name));
    }
    // Its types were checked when it was released, against the modules of that day.
    await run(join(ROOT, "node_modules/.bin/tsc"), ["-b", "--noCheck"], { cwd: dir, timeoutMs: BUILD_MS_MAX });
    renameSync(dir, HOME);
  } catch (error) {
    if (!existsSync(HOME)) throw error;
  } finally {
    rmSync(dir, { recursive: true, force: true });
  }
}
