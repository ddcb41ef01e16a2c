// The handover of a consumer's progress after two splits, when coordinators die, race, or have a stale record.
import { ApiError, DEFAULT_CONSUMER, HANDED_OVER, inheritProgress, Progress } from "@shardfeed/core";
import { expect, test } from "vitest";
import { Handovers } from "../dist/consumers/handovers.js";
import { ProgressReader } from "../dist/consumers/progress-reader.js";
import { ProgressStore, progressId } from "../dist/consumers/progress-store.js";
import { RangeSplit } from "../dist/routing/range-split.js";

const CONSUMER = { ...DEFAULT_CONSUMER, id: "c", epoch: 1 };
const recordOf = (q, ...earlierQs) => ({ uuid: "u", q, settings: { earlierQs } });
const [OLD, NEW] = [recordOf(1), recordOf(4, 1, 2)];
const ROOT = progressId(OLD, CONSUMER, 0);
const ANCESTORS = [ROOT, ...[0, 1].map((range) => progressId({ ...NEW, q: 2 }, CONSUMER, range))];
const RANGES = [0, 1, 2, 3];
const parked = Array.from({ length: 20 }, (_, index) => ({ id: `doc${index}`, reason: "no" }));
const PROGRESS = { ...Progress.inEpoch(undefined, CONSUMER, { passed: 5 }), fence: 7, parked };
const INHERITED = RANGES.map((range) => inheritProgress(PROGRESS, range, 4));
/** A seal, two children and a finished seal, for each ancestor. */
const WRITES = ANCESTORS.length * 4;

const leaf = (rev, document) => ({ rev, deleted: false, body: JSON.stringify(document) });
const storedProgress = () => new Map([[ROOT, [leaf("0", PROGRESS)]]]);
const documentsOf = (trees, ids) => ids.flatMap((id) => trees.get(id).map(({ body }) => JSON.parse(body)));
let revs = 0;

/** `trees` has each document's live leaves. `step` is awaited before every request, and resolves with its `quorum`. */
function coordinator(trees, step = () => true) {
  const apply = ({ id, rev, deleted, body }) => {
    const leaves = trees.get(id) ?? [];
    if (leaves.length > 0 && !leaves.some((each) => each.rev === rev)) return { error: "conflict" };
    const next = { rev: String(++revs), deleted, body };
    trees.set(id, [...(deleted ? [] : [next]), ...leaves.filter((each) => each.rev !== rev)]);
    return next.rev;
  };
  const documents = {
    async read(_, ids) {
      await step("read");
      return ids.map((id) => trees.get(id) ?? []);
    },
    write: async (_, edits) => ({ quorum: await step("write"), results: edits.map(apply) }),
  };
  const store = new ProgressStore({ ensureHidden: async () => ({}) }, documents);
  const parts = { store, handovers: new Handovers(store), catalog: { refresh: async () => {} } };
  const load = (db, ranges) => new ProgressReader(parts, db, CONSUMER).load(ranges);
  return { store, load, progress: async () => (await load(NEW, RANGES)).map(({ progress }) => progress) };
}

test.each(Array.from({ length: WRITES }, (_, writes) => writes))(
  "a coordinator finishes the handover of one that died after %i writes",
  async (writes) => {
    const trees = storedProgress();
    let left = writes;
    const dying = coordinator(trees, (kind) => kind === "read" || left-- > 0 || Promise.reject(new Error("died")));
    await expect(dying.progress()).rejects.toThrow("died");
    expect(await coordinator(trees).progress()).toEqual(INHERITED);
    expect(documentsOf(trees, ANCESTORS)).toEqual(ANCESTORS.map(() => HANDED_OVER));
  },
);

test("a seal that only a minority has stored gives no child its progress, however often it is read", async () => {
  const trees = storedProgress();
  const cutOff = coordinator(trees, () => false);
  for (let tries = 0; tries < 3; tries++) await expect(cutOff.progress()).rejects.toThrow(ApiError);
  expect([...trees.keys()]).toEqual([ROOT]);
});

test("a coordinator that stalls at any step does not undo what another's workers do meanwhile", async () => {
  for (let stallAt = 0; stallAt < 2 * WRITES; stallAt++) {
    const trees = storedProgress();
    const other = coordinator(trees);
    const overtake = async () => {
      const [stored] = await other.load(NEW, [3]);
      const moved = { ...stored.progress, fence: 8 };
      expect(await other.store.save(progressId(NEW, CONSUMER, 3), stored, moved)).toBeDefined();
    };
    let steps = 0;
    const slow = coordinator(trees, async () => {
      if (steps++ === stallAt) await overtake();
      return true;
    });
    expect(await slow.progress()).toEqual(INHERITED.with(3, { ...INHERITED[3], fence: 8 }));
  }
});

test("coordinators that begin together agree", async () => {
  const trees = storedProgress();
  const all = await Promise.all([0, 1, 2].map(() => coordinator(trees).progress()));
  expect(all).toEqual([INHERITED, INHERITED, INHERITED]);
});

test.each([
  ["had progress", storedProgress],
  ["had none", () => new Map()],
])("a coordinator with the old record can neither change nor read a range that %s", async (_, makeTrees) => {
  const trees = makeTrees();
  const stale = coordinator(trees);
  const [remembered] = await stale.load(OLD, [0]);
  await coordinator(trees).progress();
  expect(await stale.store.save(ROOT, remembered, PROGRESS)).toBeUndefined();
  await expect(stale.load(OLD, [0])).rejects.toThrow(RangeSplit);
});

test("a version from the other side of a partition loses to the seal, and is deleted", async () => {
  const trees = storedProgress();
  await coordinator(trees).progress();
  trees.get(ROOT).unshift(leaf("other", { ...PROGRESS, checkpoint: { passed: 6 } }));
  expect(await coordinator(trees).progress()).toEqual(INHERITED);
  expect(documentsOf(trees, [ROOT])).toEqual([HANDED_OVER]);
});
