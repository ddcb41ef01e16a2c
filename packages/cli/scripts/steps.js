// Steps shared by the npm scripts. They run before anything is installed, so they import only Node's own modules.
import { spawnSync } from "node:child_process";
import { existsSync, readdirSync, rmSync } from "node:fs";
import { join, resolve } from "node:path";
import { fileURLToPath } from "node:url";

export const ROOT = resolve(fileURLToPath(new URL("../../..", import.meta.url)));
const STEP_MS_MAX = 15 * 60_000;

/** Ends this process if the step fails. Its output goes to stderr, because `npm pack --json` prints to stdout. */
function step(command, args) {
  const { status, error } = spawnSync(command, args, { cwd: ROOT, stdio: ["ignore", 2, 2], timeout: STEP_MS_MAX });
  if (error) console.error(`Could not run ${command}: ${error.message}`);
  if (status !== 0) process.exit(status ?? 1);
}

/** Installs what the lock file names into this checkout, whatever mode the enclosing npm is in. */
export function install() {
  const here = ["--global=false", "--prefix", ROOT];
  step("npm", ["install", ...here, "--no-save", "--include=dev", "--ignore-scripts", "--no-audit", "--no-fund"]);
}

/** Whether a package's `dist` has a file or folder whose source was deleted or moved. */
function hasStaleOutput(packageDir) {
  const dist = join(packageDir, "dist");
  const outputs = existsSync(dist) ? readdirSync(dist, { recursive: true }) : [];
  const hasSource = (output) => existsSync(join(packageDir, "src", output.replace(/\.(d\.ts|js)$/, ".ts")));
  return outputs.some((output) => output !== ".tsbuildinfo" && !hasSource(output));
}

/**
 * Compiles only what has changed. The compiler never deletes an output, so a package with a stale one is built afresh.
 * Its whole `dist` goes, because the compiler's record in there would otherwise list files that no longer exist.
 */
export function build() {
  for (const name of readdirSync(join(ROOT, "packages"))) {
    const packageDir = join(ROOT, "packages", name);
    if (hasStaleOutput(packageDir)) rmSync(join(packageDir, "dist"), { recursive: true });
  }
  step(process.execPath, [join(ROOT, "node_modules/typescript/bin/tsc"), "-b"]);
}
