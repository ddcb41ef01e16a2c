import { CHANNELS } from "./interest.js";
import { Violation } from "./world.js";

/** The clients that write to one database, and their record of what they were told. */
export class Writers {
  /** `{ id, rev, parent, begunAt, endedAt }` for each revision that got 201. */
  acknowledged = [];
  /** `{ through, succeededAt }`, from the moment that a trim is asked for. */
  trims = [];
  #run;
  #db;
  #bodies = 0;

  constructor(run, db) {
    this.#run = run;
    this.#db = db;
    this.ids = Array.from({ length: run.shape.documents }, (_, index) => `${db.uuid.slice(0, 4)}-${index}`);
  }

  /** Reads some documents, and updates, deletes or branches them. */
  async edit(ids = this.#someIds()) {
    const { random } = this.#run.world;
    const trees = await this.#run.request(`read ${ids}`, ({ documents }) => documents.read(this.#db, ids));
    if (!trees) return false;
    const newEdits = !random.chance(0.1);
    const racers = Array.from({ length: newEdits && random.chance(0.2) ? 3 : 1 }, () => {
      const edits = ids.map((id, index) => this.#editOf(id, trees[index], newEdits));
      return this.#write(edits, newEdits);
    });
    return (await Promise.all(racers)).some(Boolean);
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
    return [...new Set(Array.from({ length: random.pick([1, 1, 2, 6]) }, () => random.pick(this.ids)))];
  }

  #editOf(id, leaves, newEdits) {
    const { random } = this.#run.world;
    const live = leaves.filter(({ deleted }) => !deleted);
    const parent = random.pick(newEdits ? live : leaves);
    const deleted = !!parent && random.chance(this.#run.shape.kinds.includes("trim") ? 0.5 : 0.25);
    // No two bodies are alike, so no two edits make the same revision. Some are too large to lie with their row.
    const body = JSON.stringify({
      n: this.#bodies++,
      channels: CHANNELS.filter(() => random.chance(0.4)),
      pad: random.chance(0.05) ? "x".repeat(2100) : undefined,
    });
    const edit = { id, rev: parent?.rev ?? "", ancestors: [], deleted, body, attachments: [] };
    if (newEdits) return edit;
    const generation = parent ? Number.parseInt(parent.rev, 10) : 1;
    return { ...edit, rev: `${generation}-${random.hex(4)}`, ancestors: parent?.ancestors ?? [] };
  }

  async #write(edits, newEdits) {
    const run = this.#run;
    const { scheduler, random } = run.world;
    const begunAt = scheduler.now;
    const w = random.chance(0.1) ? this.#db.n : undefined;
    const label = `write ${edits.map(({ id, rev, deleted }) => `${id}@${rev.slice(0, 6)}${deleted ? "†" : ""}`)}`;
    const outcome = await run.request(label, ({ documents }) => documents.write(this.#db, edits, { newEdits, w }));
    if (!outcome) return false;
    const calm = run.faults.calmSince(begunAt);
    run.world.note(
      `  ${outcome.quorum ? 201 : 202} ${outcome.results.map((result) => result.error ?? result.slice(0, 6))}`,
    );
    run.count(outcome.quorum ? "201" : "202");
    if (!outcome.quorum && calm && !w) throw new Violation("202 although a majority was up");
    outcome.results.forEach((rev, index) => {
      if (typeof rev !== "string" || !outcome.quorum) return;
      const { id, rev: parent } = edits[index];
      // A revision that a replicator sends again after its deletion was trimmed is rightly a leaf once more.
      const write = { id, rev, parent: newEdits && this.trims.length === 0 ? parent : "", endedAt: scheduler.now };
      if (calm && write.parent && this.acknowledged.some((other) => other.id === id && other.parent === parent)) {
        throw new Violation("two updates of one revision both got 201", `${id} ${parent}`);
      }
      this.acknowledged.push(write);
    });
    return outcome.results.every((result) => typeof result === "string");
  }
}
