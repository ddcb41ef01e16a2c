/**
 * A run's manifest: what the run holds, and where the next one begins. Its first line has the format's version and the
 * checksum of the second, which has the checksums of the run's files and of the manifest before it.
 */
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { OperatorError } from "@shardfeed/core/basics";
import * as v from "valibot";
import { DamageError } from "./errors.js";
import { hasCode, MANIFEST_FILE, RUN_NAME, sha256Of } from "./layout.js";

const FORMAT = "shardfeed-backup";
const VERSION = 1;

const count = v.pipe(v.number(), v.safeInteger(), v.minValue(0));
const sha256 = v.pipe(v.string(), v.regex(/^[0-9a-f]{64}$/));
const runName = v.pipe(v.string(), v.regex(RUN_NAME));

/** The name cannot lead out of the run's directory. The length and the checksum are of the compressed bytes. */
const storedFile = v.object({ name: v.pipe(v.string(), v.regex(/^[a-z][a-z0-9.-]*$/)), bytes: count, sha256 });

const firstLine = v.object({ format: v.literal(FORMAT), version: count, sha256: v.optional(v.unknown()) });
const manifest = v.object({
  run: runName,
  /** The full run with which this run's chain begins. */
  chain: runName,
  /** The run that this one builds on, unless it is full. */
  previous: v.optional(v.object({ run: runName, sha256 })),
  /** The newest run when this one began, in whichever chain. It shows when a whole run has gone missing. */
  follows: v.optional(runName),
  /** The run holds no write from after this time, by the clock of the machine that made it. */
  finishedAt: v.pipe(v.string(), v.isoTimestamp()),
  entries: count,
  /** The head and the cursors are the server's, and go back to it as they came. */
  head: v.looseObject({ name: v.string(), uuid: v.string(), q: count, progress: v.unknown() }),
  cursors: v.array(v.object({ range: count, local: v.boolean(), cursor: v.unknown() })),
  files: v.array(storedFile),
});

export type StoredFile = v.InferOutput<typeof storedFile>;
export type Manifest = v.InferOutput<typeof manifest>;
export type Head = Manifest["head"];

export interface CheckedManifest extends Manifest {
  readonly sha256: string;
}

export function encodeManifest(content: Manifest): string {
  const second = `${JSON.stringify(content)}\n`;
  return `${JSON.stringify({ format: FORMAT, version: VERSION, sha256: sha256Of(second) })}\n${second}`;
}

/** Throws a `DamageError`, or another error for a format that is newer than this release. */
export async function readManifest(folder: string, run: string): Promise<CheckedManifest> {
  const path = join(folder, run, MANIFEST_FILE);
  const bytes = await readFile(path).catch((error) => {
    throw hasCode(error, "ENOENT", "ENOTDIR") ? new DamageError(path, "is missing") : error;
  });
  const secondAt = bytes.indexOf("\n") + 1;
  const first = v.safeParse(v.pipe(v.string(), v.parseJson(), firstLine), bytes.toString("utf8", 0, secondAt));
  if (!first.success) throw new DamageError(path, "is damaged: it does not begin as a manifest does");
  const { version } = first.output;
  if (version > VERSION) {
    throw new OperatorError(
      `${path} has backup format ${version}, and this release reads up to format ${VERSION}. Use a newer Shardfeed.`,
    );
  }
  const checksum = sha256Of(bytes.subarray(secondAt));
  if (version !== VERSION || checksum !== first.output.sha256) {
    throw new DamageError(path, "is damaged: its checksum does not match");
  }
  const second = v.safeParse(v.pipe(v.string(), v.parseJson(), manifest), bytes.toString("utf8", secondAt));
  if (!second.success) throw new DamageError(path, "is damaged: it lacks what a manifest holds");
  if (second.output.run !== run) throw new DamageError(path, `belongs to the run ${second.output.run}`);
  return { ...second.output, sha256: checksum };
}

export function bytesOf(files: readonly StoredFile[]): number {
  return files.reduce((sum, { bytes }) => sum + bytes, 0);
}
