// Compares the channel index with two other layouts, on a real LevelDB and through the node's own group commit.
//
//   node test/bench/parts/channel-index.js

import { FailoverLog } from "@shardfeed/core";
import { realEnv } from "../../../packages/cli/dist/server/env.js";
import { ChannelIndex, forEachPosting } from "../../../packages/node/dist/storage/channel-index.js";
import { GroupCommit } from "../../../packages/node/dist/storage/group-commit.js";
import { KeyFamily } from "../../../packages/node/dist/storage/key-family.js";
import { CopyKeys } from "../../../packages/node/dist/storage/keys.js";
import { openLevelStore } from "../../../packages/node/dist/storage/level-store.js";
import { successor } from "../../../packages/node/dist/storage/store.js";
import { WrittenChannels } from "../../../packages/node/dist/storage/written-channels.js";
import { Random } from "../../simulation/random.js";
import { makeTempDir, removeTempDir } from "../../support/processes.js";

const BRANCH = "0123456789abcdef";
const KEYS = new CopyKeys("1");
const BITMAP_SEQS = 10_000;
const CHANNELS = { dense: { oneIn: 2, entries: 100_000 }, sparse: { oneIn: 10_000, entries: 10_000 } };
const SINGLE_COMMITS = 250;
const READS = 5;

const blockKey = (number) => KEYS.channelBlock('"name"', BRANCH, number);
const blockNumber = (key) => Number.parseInt(key.slice(-8), 32);

async function forEachRow(disk, visit) {
  for (let gte = blockKey(0); ; ) {
    const rows = await disk.store.entries({ gte, lt: blockKey(2 ** 39), limit: 512, bytesMax: 2 ** 30 });
    if (rows.length === 0) return;
    for (const [key, value] of rows) visit(blockNumber(key), value);
    gte = successor(rows.at(-1)[0]);
  }
}

/** For a fair comparison, every layout also writes the channel's clock once in each commit. */
const LAYOUTS = {
  "Lists, 1,024 seqs"(disk) {
    const clocks = new KeyFamily({ disk, hashes: { seed: 1, bytesLeft: 1024 } }, KEYS.channel(""), true);
    const index = new ChannelIndex(disk, KEYS, new FailoverLog(), clocks, new WrittenChannels());
    return {
      add: (seq) => index.add("name", [BRANCH, seq], false),
      flush: () => index.flush(),
      async read(last, visit) {
        for (let first = 1; first <= last; ) {
          const { blocks, through } = await index.read("name", { branch: BRANCH, first, last }, 512, false);
          for (const block of blocks) forEachPosting(block, visit);
          first = through + 1;
        }
      },
    };
  },

  // Each seq has two bits: whether the channel has the entry, and whether that is a removal.
  "Bitmaps, 10,000 seqs"(disk) {
    const dirty = new Map();
    return {
      add(seq) {
        const [block, offset] = [Math.floor(seq / BITMAP_SEQS), seq % BITMAP_SEQS];
        if (!dirty.has(block)) {
          dirty.set(block, Buffer.alloc(BITMAP_SEQS / 4));
          dirty.get(block).write(disk.get(blockKey(block)) ?? "", "base64");
        }
        dirty.get(block)[offset >> 2] |= 1 << (2 * (offset & 3));
      },
      flush(seq) {
        for (const [block, bits] of dirty) disk.put(blockKey(block), bits.toString("base64"));
        dirty.clear();
        putClock(disk, seq);
      },
      read: (_last, visit) =>
        forEachRow(disk, (block, value) => {
          const bits = Buffer.from(value, "base64");
          for (let at = 0; at < bits.length; at++) {
            for (let [byte, seq] = [bits[at], block * BITMAP_SEQS + 4 * at]; byte > 0; byte >>= 2, seq++)
              if (byte & 1) visit(seq);
          }
        }),
    };
  },

  "A key for each entry": (disk) => ({
    add: (seq) => disk.put(blockKey(seq), ""),
    flush: (seq) => putClock(disk, seq),
    read: (_last, visit) => forEachRow(disk, visit),
  }),
};

function putClock(disk, seq) {
  const before = JSON.parse(disk.get(KEYS.channel('"name"')) ?? '{"trimmed":{}}');
  disk.put(KEYS.channel('"name"'), JSON.stringify({ ...before, clock: { [BRANCH]: seq } }));
}

/** The gaps are random, because a regular pattern would compress to almost nothing. */
function randomSeqs({ oneIn, entries }) {
  const random = new Random(1);
  let seq = 0;
  return Array.from({ length: entries }, () => {
    seq += 1 + Math.floor(Math.log(1 - random.next()) / Math.log(1 - 1 / oneIn));
    return seq;
  });
}

async function cpuMicros(action) {
  const before = process.cpuUsage();
  await action();
  const { user, system } = process.cpuUsage(before);
  return user + system;
}

async function measure(makeLayout, seqs) {
  const dir = makeTempDir();
  const disk = new GroupCommit(await openLevelStore(dir), realEnv("measure", "error"), console.error);
  const layout = makeLayout(disk);
  const write = async (part, perCommit) => {
    for (let at = 0; at < part.length; at += perCommit) {
      const commit = part.slice(at, at + perCommit);
      for (const seq of commit) layout.add(seq);
      layout.flush(commit.at(-1));
      await disk.synced();
    }
  };
  const read = async () => {
    let sum = 0;
    await layout.read(seqs.at(-1), (seq) => {
      sum += seq;
    });
    if (sum !== seqs.reduce((a, b) => a + b)) throw new Error("The layout gave back other seqs");
  };
  try {
    const [bulk, singles] = [seqs.slice(0, -SINGLE_COMMITS), seqs.slice(-SINGLE_COMMITS)];
    const inBulk = (await cpuMicros(() => write(bulk, 500))) / bulk.length;
    const singly = (await cpuMicros(() => write(singles, 1))) / singles.length;
    await disk.store.compact(KEYS.all);
    const bytes = (await disk.store.size(KEYS.all)) / seqs.length;
    const reads = [];
    for (let n = 0; n < READS; n++) reads.push((await cpuMicros(read)) / seqs.length);
    return [bytes.toFixed(1), singly.toFixed(0), inBulk.toFixed(2), Math.min(...reads).toFixed(2)];
  } finally {
    await disk.close();
    removeTempDir(dir);
  }
}

// Warms up, so that the first row does not pay for compiling.
for (const layout of Object.values(LAYOUTS)) await measure(layout, randomSeqs({ oneIn: 100, entries: 5000 }));
console.log("| Channel | Layout | Bytes | Write µs, commits of 1 | Write µs, commits of 500 | Read µs |");
for (const [channel, shape] of Object.entries(CHANNELS)) {
  for (const [name, layout] of Object.entries(LAYOUTS))
    console.log(`| ${[channel, name, ...(await measure(layout, randomSeqs(shape)))].join(" | ")} |`);
}
