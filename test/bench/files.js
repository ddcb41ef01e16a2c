// The size of a directory.
import { readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { sum } from "./proc.js";

/** A running node may delete a file between the listing and the look at its size. */
export function bytesIn(dir) {
  const names = readdirSync(dir, { recursive: true });
  const files = names.map((name) => statSync(join(dir, name), { throwIfNoEntry: false }));
  return sum(files.filter((file) => file?.isFile()).map((file) => file.size));
}
