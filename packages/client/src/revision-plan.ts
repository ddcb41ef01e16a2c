/**
 * Decides what to write so that a device shows one document as the server does. PouchDB can neither forget a revision
 * nor store one twice. So a leaf is hidden under a tombstone, and a hidden one is shown again through a *stand-in*: a
 * child with the same content. The server knows both kinds by their hashes, and never takes them from a push.
 */

const TOMBSTONE = "shardfeed_revoked";
const STAND_IN = "shardfeed_returned";

/** A revision as PouchDB and the server give it. */
export interface Revision {
  readonly _id: string;
  readonly _rev: string;
  readonly _deleted?: boolean;
  readonly _attachments?: Readonly<Record<string, { readonly digest?: string; readonly stub?: boolean }>>;
}

export interface Leaf extends Revision {
  readonly _revisions: { readonly start: number; readonly ids: readonly string[] };
  /** The server has withheld the content. */
  readonly _removed?: boolean;
}

export const isReadable = (leaf: Leaf): boolean => !leaf._deleted && !leaf._removed;
export const isStandIn = (leaf: Leaf): boolean => leaf._rev.includes(`-${STAND_IN}.`);
export const isHidden = (leaf: Leaf): boolean => leaf._rev.includes(`-${TOMBSTONE}.`);

/** A stock pull stores a withheld revision as one without members. */
const isEmpty = (leaf: Leaf): boolean => Object.keys(leaf).every((name) => name.startsWith("_"));

/** Whether `ancestor` is the leaf itself or on its path. */
function descends({ _revisions: path }: Leaf, { _revisions: ancestor }: Leaf): boolean {
  return path.ids[path.start - ancestor.start] === ancestor.ids[0];
}

/** The hash ends at random, because PouchDB confuses two revisions of a document that have the same one. */
function childOf({ _id, _revisions: { start, ids } }: Leaf, prefix: string): Leaf {
  const hash = `${prefix}.${Math.random().toString(36).slice(2)}`;
  return { _id, _rev: `${start + 1}-${hash}`, _revisions: { start: start + 1, ids: [hash, ...ids] } };
}

export function hide(leaf: Leaf): Leaf {
  return { ...childOf(leaf, TOMBSTONE), _deleted: true };
}

/** The hash begins with the original's, so that stand-ins win and lose among themselves as their originals do. */
function standInFor(leaf: Leaf): Leaf {
  return { ...leaf, ...childOf(leaf, `${STAND_IN}.${leaf._revisions.ids[0]}`) };
}

/** The revisions to store, given the leaves of a document that the user may read. The user's own edits are left alone. */
export function planUpdate(server: readonly Leaf[], device: readonly Leaf[]): Leaf[] {
  const isNew = (leaf: Leaf): boolean => !device.some((own) => descends(own, leaf));
  const ordinary = device.filter((own) => !isStandIn(own) && !isHidden(own));
  const isEdited = (leaf: Leaf): boolean => ordinary.some((own) => own._rev !== leaf._rev && descends(own, leaf));
  const isIntact = (leaf: Leaf): boolean =>
    ordinary.some((own) => own._rev === leaf._rev && isEmpty(own) === isEmpty(leaf));
  const standInOf = (leaf: Leaf): Leaf | undefined =>
    device.find((own) => isStandIn(own) && own._revisions.start === leaf._revisions.start + 1 && descends(own, leaf));

  const wanted = server.filter((leaf) => isReadable(leaf) && !isEdited(leaf));
  // A stand-in is a generation ahead. If one leaf needs it they all get one, or a loser might win on the device.
  const needsStandIns = wanted.some((leaf) => !isNew(leaf) && !isIntact(leaf));
  const shown = needsStandIns ? wanted.filter((leaf) => !standInOf(leaf)).map(standInFor) : wanted.filter(isNew);
  const kept = needsStandIns ? wanted.map(standInOf) : [];
  const isWithheld = (own: Leaf): boolean => server.some((leaf) => leaf._removed && descends(leaf, own));
  const stale = device.filter((own) => (isStandIn(own) ? !kept.includes(own) : !own._deleted && isWithheld(own)));
  return [...shown, ...server.filter((leaf) => leaf._deleted && isNew(leaf)), ...stale.map(hide)];
}
