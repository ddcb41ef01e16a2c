/** Reads LevelDB's table files, and verifies their block checksums, which the Node binding never does. */
import { readSync } from "node:fs";
import snappy from "snappyjs";
import { FieldReader, maskedCrc32c } from "./bytes.js";
import { Damage } from "./damage.js";

export interface TableFile {
  readonly name: string;
  readonly fd: number;
  readonly size: number;
}

interface BlockHandle {
  readonly offset: number;
  readonly size: number;
}

const FOOTER_BYTES = 48;
const MAGIC = Buffer.from("57fb808b247547db", "hex");
/** Each block is followed by its kind of compression and its checksum. */
const TRAILER_BYTES = 5;
const STEP_BYTES = 1024 * 1024;
/** All reads share this buffer. That is safe because no check relies on its content after a pause. */
const scratch = Buffer.allocUnsafe(STEP_BYTES);

/** The footer is written last, so a table without one is still being written, or is damaged. */
export function hasFooter(file: TableFile): boolean {
  return file.size >= FOOTER_BYTES && read(file, file.size - MAGIC.length, MAGIC.length).equals(MAGIC);
}

export function checkTable(file: TableFile): void {
  for (const _ of checkTableInSteps(file));
}

/** Verifies every block, and throws `Damage` at a bad one. Yields after each megabyte so that the caller can pause. */
export function* checkTableInSteps(file: TableFile): Generator<void, void> {
  const { filters, index } = readFooter(file);
  const blocks = [...blocksListedIn(file, index), ...blocksListedIn(file, filters)];
  let start = 0;
  let bytes: Buffer = Buffer.alloc(0);
  for (const block of blocks) {
    const length = block.size + TRAILER_BYTES;
    if (block.offset + length > start + bytes.length) {
      if (start < block.offset) yield;
      start = block.offset;
      bytes = read(file, start, Math.max(length, Math.min(STEP_BYTES, file.size - start)));
    }
    checkBlock(file, block, bytes, block.offset - start);
  }
}

/** Yields every internal key of a table with its value, in key order. Throws `Damage` at a bad block. */
export function* readEntries(file: TableFile): Generator<[key: Buffer, value: Buffer], void> {
  for (const block of blocksListedIn(file, readFooter(file).index)) {
    const fields = readBlock(file, block);
    for (let key = Buffer.alloc(0); !fields.done; ) {
      const [sharedKeyBytes, ownKeyBytes, valueBytes] = [fields.varint(), fields.varint(), fields.varint()];
      key = Buffer.concat([key.subarray(0, sharedKeyBytes), fields.take(ownKeyBytes)]);
      yield [key, fields.take(valueBytes)];
    }
  }
}

function readFooter(file: TableFile): { filters: BlockHandle; index: BlockHandle } {
  if (!hasFooter(file)) throw new Damage(`${file.name} has lost its footer`);
  const footer = new FieldReader(file.name, read(file, file.size - FOOTER_BYTES, FOOTER_BYTES));
  return { filters: readBlockHandle(footer), index: readBlockHandle(footer) };
}

function readBlockHandle(fields: FieldReader): BlockHandle {
  return { offset: fields.varint(), size: fields.varint() };
}

/** The blocks that an index block points to, in the order of the file. */
function blocksListedIn(file: TableFile, index: BlockHandle): BlockHandle[] {
  const fields = readBlock(file, index);
  const blocks: BlockHandle[] = [];
  while (!fields.done) {
    const [_sharedKeyBytes, ownKeyBytes, _valueBytes] = [fields.varint(), fields.varint(), fields.varint()];
    fields.take(ownKeyBytes);
    blocks.push(readBlockHandle(fields));
  }
  return blocks;
}

/** Copies a block's entries out of the shared buffer, without the list of restart points that follows them. */
function readBlock(file: TableFile, block: BlockHandle): FieldReader {
  const stored = read(file, block.offset, block.size + TRAILER_BYTES);
  checkBlock(file, block, stored, 0);
  const content = stored.subarray(0, block.size);
  const plain = stored[block.size] === 0 ? Buffer.from(content) : snappy.uncompress(content);
  const restarts = plain.readUInt32LE(plain.length - 4);
  return new FieldReader(file.name, plain.subarray(0, plain.length - 4 * (restarts + 1)));
}

function checkBlock(file: TableFile, block: BlockHandle, bytes: Buffer, at: number): void {
  const end = at + block.size + 1;
  if (maskedCrc32c(bytes.subarray(at, end)) === bytes.readUInt32LE(end)) return;
  throw new Damage(`the block at byte ${block.offset} of ${file.name} fails its checksum`);
}

function read({ name, fd, size }: TableFile, offset: number, length: number): Buffer {
  if (!(offset + length <= size)) throw new Damage(`${name} points past its own end`);
  const bytes = length <= STEP_BYTES ? scratch.subarray(0, length) : Buffer.allocUnsafe(length);
  if (readSync(fd, bytes, 0, length, offset) < length) throw new Damage(`${name} is cut short`);
  return bytes;
}
