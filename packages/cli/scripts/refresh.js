// Runs before `npm start` and `npm test`, so that either works alone on a fresh clone or after a pull.
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { build, install, ROOT } from "./steps.js";

const readJson = (path) => JSON.parse(readFileSync(path, "utf8"));

function isInstalled([path, locked]) {
  const manifest = join(ROOT, path, "package.json");
  if (!existsSync(manifest)) return locked.optional === true;
  return locked.link === true || readJson(manifest).version === locked.version;
}

const locked = Object.entries(readJson(join(ROOT, "package-lock.json")).packages);
if (!locked.filter(([path]) => path.includes("node_modules/")).every(isInstalled)) install();
build();
