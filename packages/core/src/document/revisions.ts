/** Revision trees. A tree is held as its leaves, each with the path that leads to it. */
import { compareUtf8 } from "../cluster/range.js";

export interface Attachment {
  readonly name: string;
  readonly contentType: string;
  readonly length: number;
  /** CouchDB's `md5-<base64>`, for clients. */
  readonly digest: string;
  /** The SHA-256 in hex under which the bytes are stored. MD5 would let one upload pose as another. */
  readonly blob: string;
  /** The generation of the revision that added these bytes. */
  readonly revpos: number;
}

export interface Leaf {
  /** `generation-hash`. */
  readonly rev: string;
  readonly deleted: boolean;
  /** The hashes of its parent, grandparent and so on, as far as they are known and kept. */
  readonly ancestors: readonly string[];
  /** The ids of the latest writes on its path, newest first, by which a retried write is recognised. */
  readonly writes: readonly string[];
  /** A JSON object on one line, as it was sent, without the members whose names begin with an underscore. */
  readonly body: string;
  readonly attachments: readonly Attachment[];
}

export type RevisionPath = Pick<Leaf, "rev" | "ancestors">;

/** As `parseInt`, which is several times slower, and a write to a wide tree asks this of every leaf. */
export function generationOf(rev: string): number {
  let generation = 0;
  let at = 0;
  for (let digit = rev.charCodeAt(0) - 48; digit >= 0 && digit <= 9; digit = rev.charCodeAt(++at) - 48)
    generation = generation * 10 + digit;
  return at > 0 ? generation : Number.NaN;
}

export function hashOf(rev: string): string {
  return rev.slice(rev.indexOf("-") + 1);
}

const DEVICE_REVISION = /^\d+-shardfeed_(?:revoked|returned)\./;

/**
 * The client's pull hides a document on a device, and shows it again, with such revisions. They are never asked for or
 * stored as leaves, whoever pushes: a member may have become an admin since, and would delete what they once lost.
 */
export function isDeviceRevision(rev: string): boolean {
  return DEVICE_REVISION.test(rev);
}

/** Whether `rev` is the leaf itself or one of its known ancestors. */
export function isOnPath(path: RevisionPath, rev: string): boolean {
  const steps = generationOf(path.rev) - generationOf(rev);
  return steps === 0 ? path.rev === rev : steps > 0 && path.ancestors[steps - 1] === hashOf(rev);
}

/** Up to this many revisions are each looked for on every path. For more, one walk along the paths costs less. */
const SEARCHED_REVS_MAX = 200;

/** Those of `revs` that are on none of the paths, in their order. */
export function unknownRevs(paths: readonly RevisionPath[], revs: readonly string[]): string[] {
  if (revs.length <= SEARCHED_REVS_MAX) return revs.filter((rev) => !paths.some((path) => isOnPath(path, rev)));
  const unknown = new Set(revs);
  for (const { rev, ancestors } of paths) {
    unknown.delete(rev);
    const parentGeneration = generationOf(rev) - 1;
    for (const [steps, hash] of ancestors.entries()) unknown.delete(`${parentGeneration - steps}-${hash}`);
  }
  return [...unknown];
}

/** Sorts as CouchDB does, winner first: live before deleted, then the higher generation, then the higher hash. */
function compareLeaves(a: Leaf, b: Leaf): number {
  return (
    Number(a.deleted) - Number(b.deleted) ||
    generationOf(b.rev) - generationOf(a.rev) ||
    compareUtf8(hashOf(b.rev), hashOf(a.rev))
  );
}

/** Adds `leaf` to a tree that is sorted, winner first. A revision that the tree already has keeps its body. */
export function addLeaf(leaves: readonly Leaf[], leaf: Leaf): readonly Leaf[] {
  // A revision without history that no path holds can change no other leaf, so a wide tree is spared the passes below.
  if (leaf.ancestors.length === 0 && !leaves.some((other) => isOnPath(other, leaf.rev))) return inserted(leaves, leaf);
  const added = leaves.reduce(lengthenPath, leaf);
  const others = leaves.filter((other) => other.rev === leaf.rev || !isOnPath(added, other.rev));
  const kept = others.map((other) => lengthenPath(other, added));
  const known = kept.some((other) => isOnPath(other, leaf.rev));
  // A longer path may show that one leaf was another's ancestor all along.
  const lengthened = kept.filter((other, index) => other !== others[index]);
  const remaining = kept.filter((other) => !lengthened.some((path) => path !== other && isOnPath(path, other.rev)));
  return known ? remaining : inserted(remaining, added);
}

function inserted(sorted: readonly Leaf[], leaf: Leaf): Leaf[] {
  let [low, high] = [0, sorted.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (compareLeaves(sorted[middle] as Leaf, leaf) <= 0) low = middle + 1;
    else high = middle;
  }
  return sorted.toSpliced(low, 0, leaf);
}

/** Continues `leaf`'s path beyond its oldest known revision, if `other` knows what came before that. */
function lengthenPath(leaf: Leaf, other: RevisionPath): Leaf {
  const oldest = generationOf(leaf.rev) - leaf.ancestors.length;
  const steps = generationOf(other.rev) - oldest;
  if (steps < 0 || steps >= other.ancestors.length) return leaf;
  if (!isOnPath(other, `${oldest}-${leaf.ancestors.at(-1) ?? hashOf(leaf.rev)}`)) return leaf;
  return { ...leaf, ancestors: leaf.ancestors.concat(other.ancestors.slice(steps)) };
}

/** Rule 5: the one tree that holds the revisions of all the given trees. */
export function mergeTrees(trees: readonly (readonly Leaf[])[]): readonly Leaf[] {
  const [first = [], ...others] = trees;
  if (others.length === 0) return first;
  // Adding a leaf costs as much as the whole tree, and the heads of a document share most of their leaves.
  const pathLengths = new Map(first.map(({ rev, ancestors }) => [rev, ancestors.length]));
  const addsSomething = ({ rev, ancestors }: Leaf): boolean => ancestors.length > (pathLengths.get(rev) ?? -1);
  return others.flat().filter(addsSomething).reduce(addLeaf, first);
}

/** Whether two trees, each winner first, have the same leaves. */
export function sameLeaves(a: readonly Pick<Leaf, "rev">[], b: readonly Pick<Leaf, "rev">[]): boolean {
  return a.length === b.length && a.every((leaf, index) => leaf.rev === b[index]?.rev);
}

/** Keeps at most `revsLimit` revisions on each path. */
export function stem(leaves: readonly Leaf[], revsLimit: number): readonly Leaf[] {
  return leaves.map((leaf) =>
    leaf.ancestors.length < revsLimit ? leaf : { ...leaf, ancestors: leaf.ancestors.slice(0, revsLimit - 1) },
  );
}

export function attachedBytes(leaves: readonly Leaf[]): number {
  return leaves.flatMap(({ attachments }) => attachments).reduce((bytes, { length }) => bytes + length, 0);
}
