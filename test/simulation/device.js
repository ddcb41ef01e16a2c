// The documents that one member holds, as an offline app's device would, and the checks of each row that it is given.
import { covers, highestSeq } from "@shardfeed/core";
import { Violation } from "./errors.js";
import { placeFor } from "./lineage.js";
import { EVERYTHING, isIn } from "./membership.js";
import { parseBody, revsOf } from "./oracle.js";

/** @import { Leaf, Token } from "@shardfeed/core" */
/** @import { Context } from "./context.js" */
/** @import { Membership } from "./membership.js" */
/** @import { FeedRow } from "./mirror.js" */
/** @import { Entry } from "./oracle.js" */

/** @typedef {FeedRow & { revoked?: boolean }} MemberRow */

export class Device {
  /** @type {readonly string[]} */
  channels = [];
  #run;
  #name;
  #membership;
  /** By id, the revisions that its last row named, and how many rows in a row have named them. */
  #held = /** @type {Map<string, { revs: string, winner: Leaf, rows: number, isUnsure: boolean }>} */ (new Map());
  /** Every channel that the member has had. @type {string[]} */
  #everHad = [];
  /** The layers of the member's token when its channels last changed. @type {readonly Token[]} */
  #layersAtChange = [];
  #hasLostChannels = false;

  /**
   * @param {Context} run
   * @param {string} name
   * @param {Membership} membership
   */
  constructor(run, name, membership) {
    this.#run = run;
    this.#name = name;
    this.#membership = membership;
  }

  /**
   * @param {readonly string[]} channels
   * @param {readonly Token[]} layers
   */
  setChannels(channels, layers) {
    this.#hasLostChannels ||= !channels.includes(EVERYTHING) && this.channels.some((name) => !channels.includes(name));
    this.channels = channels;
    this.#everHad = [...new Set([...this.#everHad, ...channels])];
    this.#layersAtChange = layers;
    if (this.#membership.revocations) return;
    // Nobody can know whether the member has kept these, so they rightly come again with their channel.
    for (const held of this.#held.values()) if (!isIn(held.winner, channels)) held.rows = 0;
  }

  /**
   * Checks a row and applies it.
   * @param {MemberRow} row
   */
  take(row) {
    const { id, changes, removed, revoked, deleted } = row;
    const { restricted, allLeaves } = this.#membership;
    const revs = revsOf(changes);
    const entries = this.#run.oracle.entries.get(id) ?? [];
    const sources = entries.filter((entry) => (allLeaves ? entry.revs : entry.leaves[0].rev) === revs);
    if (sources.length === 0) throw this.#violation("a row that is on no disk", row);
    const [winner] = sources[0].leaves;
    this.#checkBody(row, entries);
    // A reader that names its channels is also told when a document leaves one of them and stays in another.
    const isGone = revoked || deleted || (!!removed && (restricted || !isIn(winner, this.channels)));
    if (isGone) {
      this.#checkDeparture(row, entries);
      this.#held.delete(id);
      return;
    }
    if (!isIn(winner, this.channels)) throw this.#violation("a member was given a document of other channels", row);
    if (!this.#membership.passes(id, winner)) throw this.#violation("a row that the reader did not ask for", row);
    const before = this.#held.get(id);
    const rows = (before?.revs === revs ? before.rows : 0) + (removed ? 0 : 1);
    if (rows > sources.length) throw this.#violation("a member was given an entry that it holds", row);
    // A removal may come from a removal marker, which does not say that the document is in the other channels.
    this.#held.set(id, { revs, winner, rows, isUnsure: !!removed && (before?.isUnsure ?? true) });
  }

  /**
   * @param {MemberRow} row
   * @param {readonly Entry[]} entries
   */
  #checkBody(row, entries) {
    const { doc } = row;
    if (!doc || Object.keys(doc).every((key) => key.startsWith("_"))) return;
    const leaf = entries.flatMap(({ leaves }) => leaves).find(({ rev }) => rev === doc._rev);
    if (!leaf || parseBody(leaf.body).n !== doc.n) throw this.#violation("a row has the wrong body", row);
    if (!this.channels.includes(EVERYTHING) && !isIn(leaf, this.channels))
      throw this.#violation("a member was given a body of other channels", row);
  }

  /**
   * Even a row without a body shows that an id exists, so it must be of a document that the member could have had.
   * @param {MemberRow} row
   * @param {readonly Entry[]} entries
   */
  #checkDeparture(row, entries) {
    const { id, revoked, removed = [] } = row;
    if (!revoked && this.channels.includes(EVERYTHING)) return;
    const wasTheirs = entries.some(({ leaves }) => isIn(leaves[0], revoked ? this.#everHad : this.channels));
    if (!wasTheirs || removed.some((name) => !this.channels.includes(name)))
      throw this.#violation("a member was told of a document of other channels", row);
    if (!revoked) return;
    if (!this.#membership.revocations) throw this.#violation("a revocation that was not asked for", row);
    const reached = Math.max(0, ...this.#layersAtChange.map((layer) => highestSeq(placeFor(layer, id).clock)));
    if (entries.every((entry) => entry.row.seq > reached))
      throw this.#violation("a document was revoked that is newer than the member's loss", row);
  }

  /**
   * A member that has caught up must hold what its channels held at its token.
   * @param {Token} token
   */
  checkAt(token) {
    const { oracle, writers } = this.#run;
    for (const id of writers.ids) {
      const clock = oracle.log.unfold(placeFor(token, id).clock);
      const covered = oracle.entries.get(id)?.filter(({ position }) => covers(clock, ...position)) ?? [];
      const heads = covered.filter(
        (entry) => !covered.some((later) => later !== entry && oracle.log.implies(later.position, entry.position)),
      );
      // Rival heads may come in either order, and their merge is still to come.
      if (new Set(heads.map(({ revs }) => revs)).size <= 1) this.checkDocument(id, heads[0]?.leaves ?? []);
    }
  }

  /**
   * @param {string} id
   * @param {readonly Leaf[]} leaves
   */
  checkDocument(id, leaves) {
    const { revocations, filter, allLeaves } = this.#membership;
    const held = this.#held.get(id);
    const detail = () => {
      for (const { position, revs, row } of this.#run.oracle.entries.get(id) ?? [])
        this.#run.world.note(`  ${id} at ${position.join(":")} is ${revs} ${JSON.stringify(row.extras)}`);
      return `${this.#name} in [${this.channels}] has ${id} ${held?.revs}, which is ${revsOf(leaves)}`;
    };
    if (isIn(leaves[0], this.channels) && this.#membership.passes(id, leaves[0])) {
      if (held?.revs !== (allLeaves ? revsOf(leaves) : leaves[0].rev))
        throw new Violation("a member lacks a document of its channels", detail());
      return;
    }
    // No feed tells that a document has stopped matching a selector, and a disaster can lose a removal marker.
    const isExact = (revocations || !this.#hasLostChannels) && filter !== "selector of bodies";
    if (held && !held.isUnsure && isExact && !this.#run.faults.disaster)
      throw new Violation("a member keeps a document that is not in its channels", detail());
  }

  /**
   * @param {string} check
   * @param {MemberRow} row
   */
  #violation(check, row) {
    return new Violation(check, `${this.#name} in [${this.channels}] gets ${JSON.stringify({ ...row, seq: 0 })}`);
  }
}
