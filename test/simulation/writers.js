import { isOnPath, rangeOf } from "@shardfeed/core";
import { CHANNELS } from "./interest.js";

/** The clients that write to one database, and their record of what they were told. */
export class Writers {
  /** `{ id, rev, parent, begunAt, endedAt }` for each revision that got 201. */
  acknowledged = [];
  /** `{ through, succeededAt }`, from the moment that a trim is asked for. */
  trims = [];
  /** When each edit was sent, by the `n` in its body. */
  sentAt = [];
  /** A document that only a staged race updates. */
  reserved;
  #run;
  #db;
  /** By id, the leaves that a client last read or wrote. */
  #known = new Map();

  constructor(run, db) {
    this.#run = run;
    this.#db = db;
    this.ids = Array.from({ length: run.shape.documents }, (_, index) => `${db.uuid.slice(0, 4)}-${index}`);
  }

  get oneIdPerRange() {
    return [...new Map(this.ids.map((id) => [rangeOf(id, this.#db.q), id])).values()];
  }

  get mayHaveTrimmed() {
    return this.trims.length > 0 || this.#run.retention.used;
  }

  /** Reads some documents, and updates, deletes or branches them, through any coordinator or else `via` one. */
  async edit(ids = this.#someIds(), via = undefined) {
    const run = this.#run;
    const { random, scheduler } = run.world;
    const begunAt = scheduler.now;
    const trees = await run.request(`read ${ids}`, ({ documents }) => documents.read(this.#db, ids), { via });
    if (!trees) return false;
    ids.forEach((id, index) => {
      this.#known.set(id, trees[index]);
      if (run.faults.calmSince(begunAt)) this.#checkRead(id, trees[index], begunAt);
    });
    const newEdits = !!run.trials.current || !random.chance(0.1);
    const racers = Array.from({ length: newEdits && random.chance(0.2) ? 3 : 1 }, () => {
      const edits = ids.map((id, index) => this.#editOf(id, trees[index], newEdits));
      return this.#write(edits, newEdits, via);
    });
    return (await Promise.all(racers)).some(Boolean);
  }

  /** Updates revisions that are already known, so that writes go on racing while reads are held up. */
  editUnread() {
    const edits = this.#someIds().map((id) => this.#editOf(id, this.#known.get(id) ?? [], true));
    return this.#write(edits, true);
  }

  isLive(id) {
    return !!this.#known.get(id)?.some(({ deleted }) => !deleted);
  }

  /** Returns a function that sends another update of the revision that the document has now. */
  rivalsOf(id) {
    const leaves = this.#known.get(id) ?? [];
    const parent = leaves.filter(({ deleted }) => !deleted).slice(0, 1);
    return () => this.#write([this.#editOf(id, parent, true)], true);
  }

  /** A trimmed tombstone takes the document's history with it. */
  #mayHaveLostHistory(id) {
    return this.mayHaveTrimmed && !!this.#run.oracle.entries.get(id)?.some(({ row }) => row.deleted);
  }

  #checkRead(id, leaves, begunAt) {
    const run = this.#run;
    if (this.#mayHaveLostHistory(id)) return;
    for (const write of this.acknowledged) {
      if (write.id === id && write.endedAt < begunAt && !leaves.some((leaf) => isOnPath(leaf, write.rev)))
        run.report("an acknowledged write is not in a read", `${id} ${write.rev}`);
    }
  }

  async trim() {
    const run = this.#run;
    const through = run.world.random.pick(run.readers).token;
    if (!through || !run.isOf(through, this.#db)) return;
    const trim = { through, succeededAt: undefined };
    this.trims.push(trim);
    const asked = ({ maintenance }) => maintenance.trim(this.#db, through).then(() => true);
    if (await run.request("trim", asked, { mayFail: true })) trim.succeededAt = run.world.scheduler.now;
  }

  #someIds() {
    const { random } = this.#run.world;
    const free = this.ids.filter((id) => id !== this.reserved);
    return [...new Set(Array.from({ length: random.pick([1, 1, 2, 6]) }, () => random.pick(free)))];
  }

  #editOf(id, leaves, newEdits) {
    const { random } = this.#run.world;
    const live = leaves.filter(({ deleted }) => !deleted);
    const parent = random.pick(newEdits ? live : leaves);
    const deleted = !!parent && random.chance(this.#run.shape.kinds.includes("trim") ? 0.5 : 0.25);
    // No two bodies are alike, so no two edits make the same revision. Some are too large to lie with their row.
    const body = JSON.stringify({
      n: this.sentAt.push(this.#run.world.scheduler.now) - 1,
      channels: CHANNELS.filter(() => random.chance(0.4)),
      pad: random.chance(0.05) ? "x".repeat(2100) : undefined,
    });
    const edit = { id, rev: parent?.rev ?? "", ancestors: [], deleted, body, attachments: [] };
    if (newEdits) return edit;
    const generation = parent ? Number.parseInt(parent.rev, 10) : 1;
    return { ...edit, rev: `${generation}-${random.hex(4)}`, ancestors: parent?.ancestors ?? [] };
  }

  async #write(edits, newEdits, via) {
    const run = this.#run;
    const { scheduler, random } = run.world;
    const begunAt = scheduler.now;
    // A write that asks for every copy rightly waits for a bad disk.
    const w = !run.trials.current && random.chance(0.1) ? this.#db.n : undefined;
    const label = `write ${edits.map(({ id, rev, deleted }) => `${id}@${rev.slice(0, 6)}${deleted ? "†" : ""}`)}`;
    const outcome = await run.request(label, ({ documents }) => documents.write(this.#db, edits, { newEdits, w }), {
      via,
    });
    if (!outcome) return false;
    const calm = run.faults.calmSince(begunAt);
    run.world.note(
      `  ${outcome.quorum ? 201 : 202} ${outcome.results.map((result) => result.error ?? result.slice(0, 6))}`,
    );
    run.count(outcome.quorum ? "201" : "202");
    if (!outcome.quorum && calm && !w) run.report("202 although a majority was up");
    outcome.results.forEach((rev, index) => {
      if (typeof rev !== "string" || !outcome.quorum) return;
      const { id, rev: parent, deleted } = edits[index];
      if (newEdits) this.#known.set(id, [{ rev, deleted }]);
      // A revision that a replicator sends again after its deletion was trimmed is rightly a leaf once more.
      const write = {
        id,
        rev,
        parent: newEdits && !this.#mayHaveLostHistory(id) ? parent : "",
        endedAt: scheduler.now,
      };
      if (calm && write.parent && this.acknowledged.some((other) => other.id === id && other.parent === parent)) {
        run.report("two updates of one revision both got 201", `${id} ${parent}`);
      }
      this.acknowledged.push(write);
    });
    return outcome.results.every((result) => typeof result === "string");
  }
}
