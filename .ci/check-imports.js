// Usage: check-imports.js [PACKAGES_DIR]. Fails if a package's source imports against the design.
import { readdirSync, readFileSync } from "node:fs";
import { dirname, join, resolve, sep } from "node:path";
import { fileURLToPath } from "node:url";

const MAY_IMPORT = {
  core: [],
  wire: ["core"],
  sandbox: ["core"],
  node: ["core", "wire", "sandbox"],
  catalog: ["core"],
  coordinator: ["core", "wire", "sandbox", "catalog"],
  http: ["core", "wire", "coordinator"],
  cli: ["core", "wire", "node", "catalog", "coordinator", "http"],
};
const IO = /^(node:)?(fs|net|http|https|http2|tls|dgram|child_process|timers|level|ws|express|pino)(\/|$)/;
const SPECIFIER = /\b(?:from|import|require)\s*\(?\s*["']([^"'\n]+)["']/g;

function objection(name, src, file, specifier) {
  if (specifier.startsWith(".")) {
    return resolve(dirname(file), specifier).startsWith(src + sep) ? undefined : "it is outside the package";
  }
  const ours = /^@shardfeed\/(.+)/.exec(specifier)?.[1];
  if (ours && !MAY_IMPORT[name].includes(ours)) return `${name} may import only [${MAY_IMPORT[name].join(", ")}]`;
  if (name === "core" && IO.test(specifier)) return "core does no I/O";
  return undefined;
}

function* faultsIn(packages, name) {
  if (!Object.hasOwn(MAY_IMPORT, name)) return yield `${name} has no place in the design`;
  const src = join(packages, name, "src");
  for (const path of readdirSync(src, { recursive: true }).filter((each) => each.endsWith(".ts"))) {
    const file = join(src, path);
    for (const [, specifier] of readFileSync(file, "utf8").matchAll(SPECIFIER)) {
      const reason = objection(name, src, file, specifier);
      if (reason) yield `${name}/src/${path} imports ${specifier}: ${reason}`;
    }
  }
}

const packages = resolve(process.argv[2] ?? fileURLToPath(new URL("../packages", import.meta.url)));
const faults = readdirSync(packages, { withFileTypes: true })
  .filter((entry) => entry.isDirectory())
  .flatMap((entry) => [...faultsIn(packages, entry.name)]);
for (const fault of faults) console.error(fault);
process.exitCode = faults.length > 0 ? 1 : 0;
