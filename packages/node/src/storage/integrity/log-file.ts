/** Reads and writes the record format of LevelDB's write-ahead logs and manifests. */
import { maskedCrc32c } from "./bytes.js";
import { Damage } from "./damage.js";

const BLOCK_BYTES = 32 * 1024;
/** A record is stored in fragments that each fit in a block. This header holds a checksum, a length and a kind. */
const HEADER_BYTES = 7;
const KIND = { whole: 1, first: 2, middle: 3, last: 4 } as const;

/**
 * Yields the records that LevelDB would recover. A crash can tear only the last record, so a bad record before a good
 * one throws `Damage`. LevelDB itself would silently skip the bad one and apply the good one.
 */
export function* readRecords(name: string, bytes: Buffer): Generator<Buffer, void> {
  let parts: Buffer[] | undefined;
  let badAt: number | undefined;
  for (let block = 0; block < bytes.length; block += BLOCK_BYTES) {
    const blockEnd = Math.min(block + BLOCK_BYTES, bytes.length);
    for (let at = block; at + HEADER_BYTES <= blockEnd; ) {
      const kind = bytes[at + HEADER_BYTES - 1];
      const end = at + HEADER_BYTES + bytes.readUInt16LE(at + 4);
      if (end > blockEnd || maskedCrc32c(bytes.subarray(at + HEADER_BYTES - 1, end)) !== bytes.readUInt32LE(at)) {
        badAt ??= at;
        parts = undefined;
        break;
      }
      if (kind === KIND.whole || kind === KIND.first) parts = [];
      if (!parts) badAt ??= at;
      parts?.push(bytes.subarray(at + HEADER_BYTES, end));
      if (parts && (kind === KIND.whole || kind === KIND.last)) {
        if (badAt !== undefined) throw new Damage(`the record at byte ${badAt} of ${name} fails its checksum`);
        yield Buffer.concat(parts);
        parts = undefined;
      }
      at = end;
    }
  }
}

/** The bytes that add `record` to a file of `fileBytes`. */
export function encodeRecord(record: Buffer, fileBytes: number): Buffer {
  const parts: Buffer[] = [];
  let room = BLOCK_BYTES - (fileBytes % BLOCK_BYTES);
  if (room < HEADER_BYTES) {
    parts.push(Buffer.alloc(room));
    room = BLOCK_BYTES;
  }
  for (let [rest, isFirst] = [record, true]; isFirst || rest.length > 0; [room, isFirst] = [BLOCK_BYTES, false]) {
    const content = rest.subarray(0, room - HEADER_BYTES);
    rest = rest.subarray(content.length);
    const [ifLast, ifMore] = isFirst ? [KIND.whole, KIND.first] : [KIND.last, KIND.middle];
    const fragment = Buffer.concat([Buffer.alloc(HEADER_BYTES), content]);
    fragment.writeUInt16LE(content.length, 4);
    fragment[HEADER_BYTES - 1] = rest.length === 0 ? ifLast : ifMore;
    fragment.writeUInt32LE(maskedCrc32c(fragment.subarray(HEADER_BYTES - 1)));
    parts.push(fragment);
  }
  return Buffer.concat(parts);
}
