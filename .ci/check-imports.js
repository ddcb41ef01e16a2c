// Fails if a package's source imports against the design, or if its modules import each other in a circle.
// Usage: check-imports.js [PACKAGES_DIR]
import { readdirSync, readFileSync } from "node:fs";
import { dirname, join, resolve, sep } from "node:path";
import { fileURLToPath } from "node:url";

const MAY_IMPORT = {
  client: [],
  core: [],
  wire: ["core"],
  sandbox: ["core"],
  node: ["core", "wire", "sandbox"],
  catalog: ["core"],
  coordinator: ["core", "wire", "sandbox", "catalog"],
  http: ["core", "wire", "coordinator"],
  cli: ["client", "core", "wire", "node", "catalog", "coordinator", "http"],
};
const IO = /^(node:)?(fs|net|http|https|http2|tls|dgram|child_process|timers|level|ws|express|pino)(\/|$)/;
/** Matches static, type-only and dynamic imports, and re-exports. */
const SPECIFIER = /\b(?:from|import|require)\s*\(?\s*["']([^"'\n]+)["']/g;

/** Maps each source file, by its path within `src`, to the specifiers that it imports. */
function readImports(src) {
  const paths = readdirSync(src, { recursive: true }).filter((path) => path.endsWith(".ts"));
  const specifiersIn = (path) => [...readFileSync(join(src, path), "utf8").matchAll(SPECIFIER)].map(([, text]) => text);
  return new Map(paths.sort().map((path) => [path, new Set(specifiersIn(path))]));
}

/** The source file that a relative specifier names, as a path from `src`. */
function importedFile(importer, specifier) {
  return join(dirname(importer), specifier).replace(/\.js$/, ".ts");
}

/** Says why the import is forbidden, or returns undefined if it is allowed. */
function whyForbidden(name, importer, specifier) {
  if (specifier.startsWith(".")) {
    return importedFile(importer, specifier).startsWith(`..${sep}`) ? "it is outside the package" : undefined;
  }
  if (name === "client") return "client runs in browsers, and has no dependencies";
  const ours = /^@shardfeed\/([^/]+)/.exec(specifier)?.[1];
  if (ours && !MAY_IMPORT[name].includes(ours)) return `${name} may import only [${MAY_IMPORT[name].join(", ")}]`;
  if (name === "core" && IO.test(specifier)) return "core does no I/O";
  return undefined;
}

/** Searches depth first, and yields a circle for each import that leads back to a file on the current trail. */
function* findCircles(imports) {
  const finished = new Set();
  function* visit(path, trail) {
    if (trail.includes(path)) return yield [...trail.slice(trail.indexOf(path)), path];
    if (finished.has(path)) return;
    for (const specifier of imports.get(path) ?? []) {
      if (specifier.startsWith(".")) yield* visit(importedFile(path, specifier), [...trail, path]);
    }
    finished.add(path);
  }
  for (const path of imports.keys()) yield* visit(path, []);
}

function* findProblems(packages, name) {
  if (!Object.hasOwn(MAY_IMPORT, name)) return yield `${name} has no place in the design`;
  const imports = readImports(join(packages, name, "src"));
  for (const [path, specifiers] of imports) {
    for (const specifier of specifiers) {
      const reason = whyForbidden(name, path, specifier);
      if (reason) yield `${name}/src/${path} imports ${specifier}: ${reason}`;
    }
  }
  for (const circle of findCircles(imports)) yield `${name}/src has an import circle: ${circle.join(" -> ")}`;
}

const packages = resolve(process.argv[2] ?? fileURLToPath(new URL("../packages", import.meta.url)));
const problems = readdirSync(packages, { withFileTypes: true })
  .filter((entry) => entry.isDirectory())
  .flatMap((entry) => [...findProblems(packages, entry.name)]);
for (const problem of problems) console.error(problem);
process.exitCode = problems.length > 0 ? 1 : 0;
