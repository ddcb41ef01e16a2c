// Who may read and write what in a database with `channel_access`. It imports nothing of the product, and learns
// nothing from it but the names of new revisions.
//
// A revision is `{ id, rev, parent, deleted, channels, marker, files }`. `files` maps attachments' names to markers.

export const generationOf = (rev) => Number.parseInt(rev, 10);
export const markersOf = ({ marker, files }) => [...(marker ? [marker] : []), ...Object.values(files)];
export const pathOf = (revision) => (revision ? [revision, ...pathOf(revision.parent)] : []);

const winnerFirst = (a, b) =>
  a.deleted - b.deleted || generationOf(b.rev) - generationOf(a.rev) || (a.rev < b.rev ? 1 : -1);

/** A name with a comma is not a channel. */
export function channelsOf({ name, roles }) {
  const own = name === null ? [] : [`user:${name}`];
  return ["!", ...own, ...roles.map((role) => `role:${role}`)].filter((channel) => !channel.includes(","));
}

const sharesChannel = (user, channels) => channelsOf(user).some((channel) => channels.includes(channel));
const liveChannels = (revision) => (revision && !revision.deleted ? revision.channels : []);

export class Model {
  #revisions = new Map();
  /** For each document, every channel that a winner of it has been in. */
  #visited = new Map();
  /** For each marker, the revisions that hold it. A copy or a stub passes a marker on. */
  #holders = new Map();
  /** The writer of each marker that is in a `_local` document. */
  #localWriters = new Map();

  add(revision) {
    const { id } = revision;
    this.#revisions.set(id, [...this.revisions(id), revision]);
    this.#visited.set(id, [...(this.#visited.get(id) ?? []), ...liveChannels(this.winner(id))]);
    for (const marker of markersOf(revision))
      this.#holders.set(marker, [...(this.#holders.get(marker) ?? []), revision]);
  }

  addLocal(user, marker) {
    this.#localWriters.set(marker, user);
  }

  revisions(id) {
    return this.#revisions.get(id) ?? [];
  }

  leaves(id) {
    const parents = new Set(this.revisions(id).map(({ parent }) => parent));
    return this.revisions(id)
      .filter((revision) => !parents.has(revision))
      .sort(winnerFirst);
  }

  winner(id) {
    return this.leaves(id)[0];
  }

  /** The winners that are not deleted and that the user may read. */
  winners(user) {
    return [...this.#revisions.keys()]
      .map((id) => this.winner(id))
      .filter((one) => !one.deleted && this.mayRead(user, one));
  }

  mayRead(user, revision) {
    if (user.isAdmin || revision.id.startsWith("_design/")) return true;
    return [revision, this.winner(revision.id)].every((each) => sharesChannel(user, liveChannels(each)));
  }

  /** Whether the document is or was in one of these channels. Of any other, a member must not even hear the id. */
  hasVisited(id, channels) {
    return id.startsWith("_design/") || !!this.#visited.get(id)?.some((channel) => channels.includes(channel));
  }

  /** A marker that was never stored is one that the user has just sent, in a write that was refused. */
  maySee(user, marker) {
    if (this.#localWriters.has(marker)) return user.isAdmin || this.#localWriters.get(marker) === user;
    return this.#holders.get(marker)?.some((revision) => this.mayRead(user, revision)) ?? true;
  }

  visibleMarkers(user) {
    return [...this.#holders.keys()].filter((marker) => this.maySee(user, marker));
  }

  mayWrite(user, { id, deleted, channels }) {
    if (user.isAdmin) return true;
    if (!user.isWriter || id.startsWith("_design/")) return false;
    const own = channelsOf(user).filter((channel) => channel !== "!");
    const winner = this.winner(id);
    const held = liveChannels(winner);
    const isNew = !winner || (winner.deleted && this.#visited.get(id).length === 0);
    if (!isNew && !(winner.deleted ? this.hasVisited(id, own) : own.some((each) => held.includes(each)))) return false;
    return deleted || channels.every((channel) => own.includes(channel) || held.includes(channel));
  }
}
