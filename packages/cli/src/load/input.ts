/** Reads `load`'s input from a file or standard input, unpacks gzip, and converts UTF-16 to UTF-8. */
import { open } from "node:fs/promises";
import { pipeline } from "node:stream";
import { createGunzip } from "node:zlib";
import { messageOf, OperatorError } from "@shardfeed/core";
import { DIRECTORY, SIGNATURE_BYTES, unsupportedBytes } from "./unsupported.js";

export type Chunks = AsyncIterable<Buffer>;

export interface Input {
  /** For messages. */
  readonly name: string;
  readonly chunks: Chunks;
  /** How far into the input one of its chunks ends, from 0 to 1, if the size is known. */
  fractionAt(chunk: Buffer): number | undefined;
}

/** `-` is standard input. */
export async function openInput(file: string): Promise<Input> {
  const name = file === "-" ? "standard input" : file;
  const failure = (error: unknown): OperatorError =>
    error instanceof OperatorError ? error : new OperatorError(`Cannot read ${name}: ${messageOf(error)}.`);
  const handle = file === "-" ? undefined : await open(file).catch((error) => Promise.reject(failure(error)));
  const stats = await handle?.stat();
  if (stats?.isDirectory()) {
    await handle?.close();
    throw failure(new Error(`it is ${DIRECTORY}`));
  }
  const size = stats?.size;
  const stream = handle?.createReadStream();
  // The offset is recorded for each chunk, because reading runs ahead of the chunk that is being loaded.
  const ends = new WeakMap<Buffer, number>();
  async function* chunks(): Chunks {
    try {
      const [unpacked, bytesUsed] = await unpack(stream ?? process.stdin);
      for await (const chunk of await toUtf8(file, unpacked)) {
        ends.set(chunk, bytesUsed());
        yield chunk;
      }
    } catch (error) {
      throw failure(error);
    }
  }
  return {
    name,
    chunks: chunks(),
    fractionAt: (chunk) => (size ? Math.min((ends.get(chunk) ?? 0) / size, 1) : undefined),
  };
}

/** Reads ahead by at least `bytes`, if there are so many. Returns those bytes, and all the chunks from the start. */
export async function peek(chunks: Chunks, bytes: number): Promise<[head: Buffer, all: Chunks]> {
  const iterator = chunks[Symbol.asyncIterator]();
  const taken: Buffer[] = [];
  let failure: { error: unknown } | undefined;
  try {
    for (let length = 0; length < bytes; ) {
      const { done, value } = await iterator.next();
      if (done) break;
      taken.push(value);
      length += value.length;
    }
  } catch (error) {
    if (taken.length === 0) throw error;
    // The error is put off, so that the records before the damage are still loaded.
    failure = { error };
  }
  async function* all(): Chunks {
    yield* taken.splice(0);
    if (failure) throw failure.error;
    yield* { [Symbol.asyncIterator]: () => iterator };
  }
  return [Buffer.concat(taken), all()];
}

/** Unpacks the chunks if they are gzipped. `bytesUsed` tells how much of the original input has been consumed. */
async function unpack(chunks: Chunks): Promise<[unpacked: Chunks, bytesUsed: () => number]> {
  const [head, all] = await peek(chunks, 2);
  if (head[0] === 0x1f && head[1] === 0x8b) {
    // The callback can ignore an error, because whoever reads `gunzip` gets it too.
    const gunzip = pipeline(all, createGunzip(), () => {});
    return [gunzip, () => gunzip.bytesWritten];
  }
  let bytes = 0;
  async function* counted(): Chunks {
    for await (const chunk of all) {
      bytes += chunk.length;
      yield chunk;
    }
  }
  return [counted(), () => bytes];
}

async function toUtf8(file: string, chunks: Chunks): Promise<Chunks> {
  const [head, all] = await peek(chunks, SIGNATURE_BYTES);
  const start = head.toString("hex", 0, 4);
  const unsupported = unsupportedBytes(file, head);
  if (unsupported) throw new Error(`it is ${unsupported}`);
  // JSON begins with ASCII, so without a byte order mark the position of a zero byte shows the byte order.
  if (/^(fffe|..00)/.test(start)) return transcode(all, "utf-16le");
  return /^(feff|00)/.test(start) ? transcode(all, "utf-16be") : all;
}

async function* transcode(chunks: Chunks, encoding: string): Chunks {
  const decoder = new TextDecoder(encoding, { fatal: true });
  for await (const chunk of chunks) yield Buffer.from(decoder.decode(chunk, { stream: true }));
  yield Buffer.from(decoder.decode());
}
