/** Cuts streams of bytes into a log's batches, or an attachment's chunks. Only a batch's first line is looked into. */
import { LIMITS } from "@shardfeed/core/basics";
import * as v from "valibot";
import type { LocatedFile } from "./chain.js";
import { DamageError } from "./errors.js";
import { readCompressed } from "./read-file.js";

const count = v.pipe(v.number(), v.safeInteger(), v.minValue(0));
const header = v.pipe(
  v.string(),
  v.parseJson(),
  v.object({
    bytes: v.pipe(count, v.maxValue(LIMITS.backupBatchBytesMax)),
    large: v.array(v.tuple([v.pipe(v.string(), v.regex(/^[0-9a-f]{64}$/)), count])),
    slices: v.array(v.tuple([v.string(), count])),
  }),
);

export interface BatchHeader {
  /** Of the whole batch, with its first line. */
  readonly length: number;
  readonly entries: number;
  /** The SHA-256 and the length of each attachment that is kept apart from the batch. */
  readonly large: readonly (readonly [string, number])[];
}

export interface Batch extends BatchHeader {
  /** Its bytes, in the pieces in which they were read. Joining them would take fresh memory for each batch. */
  readonly parts: readonly Buffer[];
}

/** Reads the first line of a batch. Undefined if it is not one. */
export function parseBatchHeader(start: Buffer): BatchHeader | undefined {
  const bodyAt = start.indexOf("\n") + 1;
  const parsed = v.safeParse(header, start.toString("utf8", 0, bodyAt));
  if (!parsed.success) return undefined;
  const { bytes, large, slices } = parsed.output;
  return { length: bodyAt + bytes, entries: slices.reduce((sum, [, entries]) => sum + entries, 0), large };
}

export async function* readBatches(file: LocatedFile): AsyncGenerator<Batch> {
  const malformed = (): Error => new DamageError(file.path, "is damaged: it does not hold whole batches");
  let parts: Buffer[] = [];
  let held = 0;
  let current: BatchHeader | undefined;
  for await (let rest of readCompressed(file)) {
    while (rest.length > 0) {
      const wanted = current ? current.length - held : rest.indexOf("\n") + 1 || rest.length;
      const part = rest.subarray(0, wanted);
      rest = rest.subarray(part.length);
      parts.push(part);
      held += part.length;
      if (!current && (part.at(-1) === 0x0a || held > LIMITS.backupBatchBytesMax)) {
        current = parseBatchHeader(Buffer.concat(parts));
        if (!current) throw malformed();
      }
      if (held !== current?.length) continue;
      const batch = { ...current, parts };
      [parts, held, current] = [[], 0, undefined];
      yield batch;
    }
  }
  if (held > 0) throw malformed();
}

/** Every chunk has `size` bytes but the last, which is shorter, and may be empty. */
export async function* inChunks(source: AsyncIterable<Buffer>, size: number): AsyncGenerator<Buffer> {
  let parts: Buffer[] = [];
  let held = 0;
  for await (let rest of source) {
    while (held + rest.length >= size) {
      yield Buffer.concat([...parts, rest], size);
      rest = rest.subarray(size - held);
      [parts, held] = [[], 0];
    }
    parts.push(rest);
    held += rest.length;
  }
  yield Buffer.concat(parts);
}
