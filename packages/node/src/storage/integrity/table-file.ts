/** Checks the block checksums of a LevelDB table, which LevelDB writes but, as it is bound, never reads. */
import { readSync } from "node:fs";
import snappy from "snappyjs";
import { checksumOf, Fields } from "./bytes.js";
import { Damage } from "./damage.js";

export interface TableFile {
  readonly name: string;
  readonly fd: number;
  readonly size: number;
}

interface Block {
  readonly offset: number;
  readonly size: number;
}

const FOOTER_BYTES = 48;
const MAGIC = Buffer.from("57fb808b247547db", "hex");
/** The kind of compression, and the checksum. */
const TRAILER_BYTES = 5;
const STEP_BYTES = 1024 * 1024;
/** Shared by all checks, since none needs it across a pause. */
const scratch = Buffer.allocUnsafe(STEP_BYTES);

/** The footer is written last, so a table without one is still being written, or is damaged. */
export function hasFooter(file: TableFile): boolean {
  return file.size >= FOOTER_BYTES && read(file, file.size - MAGIC.length, MAGIC.length).equals(MAGIC);
}

export function checkTable(file: TableFile): void {
  for (const _ of checkTableInSteps(file));
}

/** Pauses after each megabyte or so. Throws `Damage`. */
export function* checkTableInSteps(file: TableFile): Generator<void, void> {
  if (!hasFooter(file)) throw new Damage(`${file.name} has lost its footer`);
  const footer = new Fields(file.name, read(file, file.size - FOOTER_BYTES, FOOTER_BYTES));
  const [filters, index] = [blockFrom(footer), blockFrom(footer)];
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

function blockFrom(fields: Fields): Block {
  return { offset: fields.varint(), size: fields.varint() };
}

/** The blocks that an index block points to, in the order of the file. */
function blocksListedIn(file: TableFile, index: Block): Block[] {
  const stored = read(file, index.offset, index.size + TRAILER_BYTES);
  checkBlock(file, index, stored, 0);
  const content = stored.subarray(0, index.size);
  const plain = stored[index.size] === 0 ? content : snappy.uncompress(content);
  const restarts = plain.readUInt32LE(plain.length - 4);
  const fields = new Fields(file.name, plain.subarray(0, plain.length - 4 * (restarts + 1)));
  const blocks: Block[] = [];
  while (!fields.done) {
    const [_sharedKeyBytes, ownKeyBytes, _valueBytes] = [fields.varint(), fields.varint(), fields.varint()];
    fields.skip(ownKeyBytes);
    blocks.push(blockFrom(fields));
  }
  return blocks;
}

function checkBlock(file: TableFile, block: Block, bytes: Buffer, at: number): void {
  const end = at + block.size + 1;
  if (checksumOf(bytes.subarray(at, end)) === bytes.readUInt32LE(end)) return;
  throw new Damage(`the block at byte ${block.offset} of ${file.name} fails its checksum`);
}

function read({ name, fd, size }: TableFile, offset: number, length: number): Buffer {
  if (!(offset + length <= size)) throw new Damage(`${name} points past its own end`);
  const bytes = length <= STEP_BYTES ? scratch.subarray(0, length) : Buffer.allocUnsafe(length);
  if (readSync(fd, bytes, 0, length, offset) < length) throw new Damage(`${name} is cut short`);
  return bytes;
}
