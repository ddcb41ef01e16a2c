// The clients that write to one database and trim it. They record what they were told, and check their own reads.
import { hash } from "node:crypto";
import { isOnPath, rangeOf } from "@shardfeed/core";
import { hasCode } from "./errors.js";
import { CHANNELS } from "./interest.js";
import { checkNotRefused } from "./member-writes.js";
import { checkAppliedOnce, checkOnMajority } from "./reshard-checks.js";

/** @import { Service } from "@shardfeed/coordinator" */
/** @import { DatabaseRecord, Edit, Leaf, Token } from "@shardfeed/core" */
/** @import { AcknowledgedWrite, Context, RequestOptions, Trim } from "./context.js" */
/** @import { CoordinatorMachine } from "./machines.js" */

/** @typedef {Pick<Leaf, "rev" | "deleted"> & Partial<Leaf>} KnownLeaf */

/** A backup carries an attachment of this size apart from its batch. */
const LARGE_ATTACHMENT_BYTES = 64 * 1024 + 1;

export class Writers {
  /** @type {AcknowledgedWrite[]} */
  acknowledged = [];
  /** @type {Trim[]} */
  trims = [];
  /** The `_local` documents that got 201. @type {string[]} */
  localIds = [];
  /** When each edit was sent, by the `n` in its body. @type {number[]} */
  sentAt = [];
  /** @type {{ edit: Edit, channels: readonly string[] }[]} */
  editsOfMembers = [];
  /** A document that random edits leave alone, because a trial is racing updates of it. @type {string | undefined} */
  reserved;
  #run;
  #db;
  /** By id, the leaves that a client last read or wrote. @type {Map<string, readonly KnownLeaf[]>} */
  #known = new Map();
  /** The bytes of each attachment, by their SHA-256. @type {Map<string, Uint8Array>} */
  #blobs = new Map();

  /**
   * @param {Context} run
   * @param {DatabaseRecord} db
   */
  constructor(run, db) {
    this.#run = run;
    this.#db = db;
    this.ids = Array.from({ length: run.shape.documents }, (_, index) => `${db.uuid.slice(0, 4)}-${index}`);
  }

  get oneIdPerRange() {
    return [...new Map(this.ids.map((id) => [rangeOf(id, this.#run.db.q), id])).values()];
  }

  get mayHaveTrimmed() {
    return this.trims.length > 0 || this.#run.retention.used;
  }

  /**
   * Reads some documents, and then updates them, deletes them or gives them a conflict. Resolves to whether a write
   * stored all its edits.
   * @param {string[]} [ids]
   * @param {CoordinatorMachine} [via]
   */
  async edit(ids = this.#someIds(), via) {
    const run = this.#run;
    const { random, scheduler } = run.world;
    const begunAt = scheduler.now;
    const trees = await this.#request(`read ${ids}`, ({ documents }, db) => documents.read(db, ids), { via });
    if (!trees) return false;
    ids.forEach((id, index) => {
      this.#known.set(id, trees[index]);
      if (run.faults.calmSince(begunAt)) this.#checkRead(id, trees[index], begunAt);
    });
    const newEdits = !!run.trials.current || !random.chance(0.1);
    const racers = Array.from({ length: newEdits && random.chance(0.2) ? 3 : 1 }, () => {
      const edits = ids.map((id, index) => this.#makeEdit(id, trees[index], newEdits));
      return this.#write(edits, newEdits, via);
    });
    return (await Promise.all(racers)).some(Boolean);
  }

  /** Updates revisions that are already known, so that writes go on racing while reads are held up. */
  editWithoutReading() {
    const edits = this.#someIds().map((id) => this.#makeEdit(id, this.#known.get(id) ?? [], true));
    return this.#write(edits, true);
  }

  /**
   * Edits documents whether or not the member may, so that the range's owner has to decide.
   * @param {readonly string[]} channels
   */
  editAsMember(channels) {
    const newEdits = !this.#run.world.random.chance(0.15);
    const edits = this.#someIds().map((id) => this.#makeEdit(id, this.#known.get(id) ?? [], newEdits));
    this.editsOfMembers.push(...edits.map((edit) => ({ edit, channels })));
    return this.#write(edits, newEdits, undefined, [...channels]);
  }

  /** Writes a new `_local` document, as a replicator would. */
  async writeLocal() {
    const id = `_local/${this.#run.world.random.hex(4)}`;
    const edit = { id, rev: "", ancestors: [], deleted: false, body: "{}", attachments: [] };
    const outcome = await this.#request(`write ${id}`, ({ documents }, db) =>
      documents.write(db, [edit], { newEdits: true }),
    );
    if (outcome?.quorum) this.localIds.push(id);
  }

  /** Creates a document that no reader can have met, and deletes it again. */
  async createAndDelete() {
    const id = `${this.#db.uuid.slice(0, 4)}-${this.ids.length}`;
    this.ids.push(id);
    if (!(await this.#write([this.#makeEdit(id, [], true)], true))) return;
    const edit = this.#makeEdit(id, this.#known.get(id) ?? [], true);
    await this.#write([{ ...edit, deleted: true, attachments: [] }], true);
  }

  /** @param {string} id */
  isLive(id) {
    return !!this.#known.get(id)?.some(({ deleted }) => !deleted);
  }

  /**
   * Returns a function that, each time, sends a different update of the revision that the document has now.
   * @param {string} id
   */
  prepareRivalUpdates(id) {
    const leaves = this.#known.get(id) ?? [];
    const parent = leaves.filter(({ deleted }) => !deleted).slice(0, 1);
    return () => this.#write([this.#makeEdit(id, parent, true)], true);
  }

  /**
   * Trimming a tombstone also deletes the document's history.
   * @param {string} id
   */
  #mayHaveLostHistory(id) {
    return this.mayHaveTrimmed && !!this.#run.oracle.entries.get(id)?.some(({ row }) => row.deleted);
  }

  /**
   * @param {string} id
   * @param {readonly Leaf[]} leaves
   * @param {number} begunAt
   */
  #checkRead(id, leaves, begunAt) {
    const run = this.#run;
    if (this.#mayHaveLostHistory(id)) return;
    for (const write of this.acknowledged) {
      if (write.id === id && write.endedAt < begunAt && !leaves.some((leaf) => isOnPath(leaf, write.rev)))
        run.report("an acknowledged write is not in a read", `${id} ${write.rev}`);
    }
  }

  /** @param {Token | undefined} through */
  async trim(through = this.#run.world.random.pick(this.#run.readers).token) {
    const run = this.#run;
    if (!through || !run.isTokenFor(through, this.#db)) return;
    const trim = { through, succeededAt: Infinity };
    this.trims.push(trim);
    /** @param {unknown} error */
    const onRefusal = (error) => {
      if (!hasCode(error, "conflict") || run.consumers.length === 0) throw error;
      run.count("trims held back");
      this.trims = this.trims.filter((each) => each !== trim);
      return false;
    };
    const succeeded = await this.#request(
      "trim",
      ({ maintenance }, db) => maintenance.trim(db, through).then(() => true, onRefusal),
      { mayFail: true },
    );
    if (succeeded) trim.succeededAt = run.world.scheduler.now;
  }

  /**
   * @template T
   * @param {string} label
   * @param {(service: Service, db: DatabaseRecord) => Promise<T>} call
   * @param {RequestOptions} [options]
   */
  #request(label, call, options) {
    const run = this.#run;
    return run.request(
      label,
      (service) => run.records.asKnownTo(service, this.#db, (db) => call(service, db)),
      options,
    );
  }

  #someIds() {
    const { random } = this.#run.world;
    const free = this.ids.filter((id) => id !== this.reserved);
    return [...new Set(Array.from({ length: random.pick([1, 1, 2, 6]) }, () => random.pick(free)))];
  }

  /**
   * @param {string} id
   * @param {readonly KnownLeaf[]} leaves
   * @param {boolean} newEdits
   * @returns {Edit}
   */
  #makeEdit(id, leaves, newEdits) {
    const { random } = this.#run.world;
    const live = leaves.filter(({ deleted }) => !deleted);
    const parent = random.pick(newEdits ? live : leaves);
    const deleted = !!parent && random.chance(this.#run.shape.kinds.includes("trim") ? 0.5 : 0.25);
    // No two bodies are alike, so no two edits make the same revision. Some are too large to be stored
    // under the same key as their row.
    const body = JSON.stringify({
      n: this.sentAt.push(this.#run.world.scheduler.now) - 1,
      channels: CHANNELS.filter(() => random.chance(0.4)),
      pad: random.chance(0.05) ? "x".repeat(2100) : undefined,
    });
    const edit = {
      id,
      rev: parent?.rev ?? "",
      ancestors: [],
      deleted,
      body,
      attachments: deleted ? [] : this.#attachments(),
    };
    if (newEdits) return edit;
    const generation = parent ? Number.parseInt(parent.rev, 10) : 1;
    return { ...edit, rev: `${generation}-${random.hex(4)}`, ancestors: parent?.ancestors ?? [] };
  }

  /** Only seeds with backups have attachments. There are few different ones, so that documents share them. */
  #attachments() {
    const { world, shape } = this.#run;
    if (!shape.kinds.includes("backups") || !world.random.chance(0.2)) return [];
    const bytes = Buffer.alloc(world.random.chance(0.1) ? LARGE_ATTACHMENT_BYTES : 8, world.random.below(8));
    const [blob, digest] = [hash("sha256", bytes), `md5-${hash("md5", bytes, "base64")}`];
    this.#blobs.set(blob, bytes);
    return [{ name: "file", contentType: "image/png", length: bytes.length, digest, blob, revpos: 0 }];
  }

  /**
   * @param {Edit[]} edits
   * @param {boolean} newEdits
   * @param {CoordinatorMachine} [via]
   * @param {string[]} [channels] Those of a member who is held to them.
   */
  async #write(edits, newEdits, via, channels) {
    const run = this.#run;
    const { scheduler, random } = run.world;
    const begunAt = scheduler.now;
    const { disksLost } = run.faults;
    const reshards = run.shape.kinds.includes("reshard");
    // A write that asks for every copy rightly waits for a bad disk.
    const w = !run.trials.current && random.chance(0.1) ? (reshards ? run.shape.nodes : this.#db.n) : undefined;
    const label = `write ${edits.map(({ id, rev, deleted }) => `${id}@${rev.slice(0, 6)}${deleted ? "†" : ""}`)}`;
    const options = { newEdits, w, blobs: this.#blobs, channels };
    const outcome = await this.#request(label, ({ documents }, db) => documents.write(db, edits, options), { via });
    if (!outcome) return false;
    const calm = run.faults.calmSince(begunAt);
    const results = outcome.results.map((result) => (typeof result === "string" ? result.slice(0, 6) : result.error));
    run.world.note(`  ${outcome.quorum ? 201 : 202} ${results}`);
    run.count(outcome.quorum ? "201" : "202");
    if (!outcome.quorum && calm && !w) run.report("202 although a majority was up");
    outcome.results.forEach((rev, index) => {
      if (reshards && calm && newEdits) checkAppliedOnce(run, edits[index], rev);
      if (channels && newEdits) checkNotRefused(run, edits[index], rev);
      if (typeof rev !== "string" || !outcome.quorum) return;
      const { id, rev: parent, deleted } = edits[index];
      if (newEdits) this.#known.set(id, [{ rev, deleted }]);
      // A revision that a replicator sends again after its deletion was trimmed is rightly a leaf once more.
      const write = {
        id,
        rev,
        parent: newEdits && !this.#mayHaveLostHistory(id) ? parent : "",
        endedAt: scheduler.now,
        disksLost,
      };
      if (calm && write.parent && this.acknowledged.some((other) => other.id === id && other.parent === parent)) {
        run.report("two updates of one revision both got 201", `${id} ${parent}`);
      }
      this.acknowledged.push(write);
      if (reshards && run.isCurrent(this.#db)) checkOnMajority(run, [write]);
    });
    return outcome.results.every((result) => typeof result === "string");
  }
}
