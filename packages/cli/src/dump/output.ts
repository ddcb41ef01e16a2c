/** Writes a dump to standard output, or to a file that is replaced only once the dump is complete. */
import { createWriteStream } from "node:fs";
import { realpath, rename, rm, stat } from "node:fs/promises";
import { pipeline } from "node:stream/promises";
import { createGzip } from "node:zlib";
import { messageOf, OperatorError } from "@shardfeed/core";

type Chunks = AsyncIterable<Buffer | string>;

/** `-` is standard output. */
export async function writeOutput(file: string, chunks: Chunks): Promise<void> {
  try {
    // Ending standard output would shut a socket down for the commands that share it.
    await (file === "-" ? pipeline(chunks, process.stdout, { end: false }) : writeFile(file, chunks));
  } catch (error) {
    if (!(error instanceof Error && "syscall" in error)) throw error;
    throw new OperatorError(`Cannot write ${file === "-" ? "standard output" : file}: ${messageOf(error)}.`);
  }
}

async function writeFile(file: string, chunks: Chunks): Promise<void> {
  const write = (path: string, options: { flush?: boolean; mode?: number }): Promise<void> => {
    const stream = createWriteStream(path, options);
    return file.endsWith(".gz") ? pipeline(chunks, createGzip(), stream) : pipeline(chunks, stream);
  };
  const existing = await stat(file).catch(() => undefined);
  // A pipe or a device must be written to, not replaced.
  if (existing && !existing.isFile()) return write(file, {});
  const target = existing ? await realpath(file) : file;
  const partial = `${target}.${process.pid}.partial`;
  try {
    await write(partial, { flush: true, ...(existing && { mode: existing.mode }) });
    await rename(partial, target);
  } finally {
    await rm(partial, { force: true });
  }
}
