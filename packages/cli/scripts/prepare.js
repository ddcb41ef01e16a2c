// Builds the packages for npm, which runs this after an install in a checkout, before packing, and in its temporary
// clone of a git dependency.
import { existsSync, lstatSync, mkdirSync, realpathSync, unlinkSync } from "node:fs";
import { join } from "node:path";
import { build, install, ROOT } from "./steps.js";

/**
 * For a global install from git, npm prepares its clone in global mode. That leaves the clone without a compiler,
 * and makes the install target a link to the clone, which npm is about to delete.
 */
function repairGlobalGitInstall() {
  install();
  const target = join(process.env.npm_config_global_prefix ?? "", "lib/node_modules/shardfeed");
  if (existsSync(target) && lstatSync(target).isSymbolicLink() && realpathSync(target) === realpathSync(ROOT)) {
    unlinkSync(target);
    mkdirSync(target);
  }
}

if (process.env.npm_config_global === "true" && process.env._PACOTE_NO_PREPARE_) repairGlobalGitInstall();
// `npm pack` on a fresh clone has installed nothing.
else if (!existsSync(join(ROOT, "node_modules"))) install();
build();
