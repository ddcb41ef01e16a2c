// What a range's reader asks of a node.
import { expect, test } from "vitest";
import { RangeReader } from "../dist/feed/range-reader.js";

const KIB = 1024;

/** The limits of one scan, and the bytes that it takes of its node's queue. */
async function scanOf({ q = 64, view = {}, crowded = false, rows = 2000 }) {
  const asked = {};
  const call = async (_, { bytesMax, readBytesMax }) => {
    Object.assign(asked, { bytesMax, readBytesMax });
    return { runs: [], rows: "", pending: 0 };
  };
  const send = ({ bytes, attempt }) => {
    asked.queued = bytes;
    return attempt({ call }, {});
  };
  const parts = { router: { indexOf: () => 0 }, reads: { crowded, send }, env: { now: () => 0 } };
  await new RangeReader({ ...parts, account: { allowance: 2 ** 24 }, db: { q }, range: 0, view }, "zero").fetch(rows);
  return asked;
}

test.each([
  [{}, 64, 256],
  [{ q: 256 }, 32, 128],
  [{ rows: 100 }, 64, 100],
  [{ rows: 25 }, 64, undefined],
  [{ q: 4 }, 256, undefined],
  [{ crowded: true }, 32, undefined],
  [{ view: { includeDocs: true } }, 64, undefined],
  [{ view: { channels: ["red"] } }, 64, undefined],
  [{ view: { filter: { kind: "design" } } }, 64, undefined],
])("with %j, a batch has %i KiB, and the KiB that a node may read for it are %s", async (given, batch, read) => {
  const expected = { bytesMax: batch * KIB, readBytesMax: read && read * KIB, queued: (read ?? batch) * KIB };
  expect(await scanOf(given)).toEqual(expected);
});
