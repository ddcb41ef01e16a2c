/** Design documents' functions on the way in: that they compile, and what `validate_doc_update` says to a write. */
import type { Catalog } from "@shardfeed/catalog";
import {
  AFTER_DESIGN,
  ApiError,
  applyEdit,
  type DatabaseRecord,
  DESIGN_PREFIX,
  DesignDocument,
  type Edit,
  isDesignId,
  isLocalId,
  isOnPath,
  type Leaf,
  originOf,
  type Rejection,
  renderForValidator,
  type Script,
} from "@shardfeed/core";
import type { Sandbox } from "@shardfeed/sandbox";
import type { DatabaseService, DocumentService, ListOptions, ValidationService, Writer } from "../service.js";

export interface ValidationParts {
  readonly catalog: Catalog;
  readonly databases: DatabaseService;
  readonly documents: DocumentService;
  readonly sandbox: Sandbox;
}

/** An edit that the validators must see. */
interface Case {
  readonly index: number;
  readonly input: string;
}

/** The documents that are read and held at once. */
const EDITS_AT_ONCE = 200;
const DESIGN_DOCUMENTS: ListOptions = {
  startKey: DESIGN_PREFIX,
  endKey: AFTER_DESIGN,
  inclusiveEnd: false,
  descending: false,
  skip: 0,
  limit: Number.POSITIVE_INFINITY,
  includeDocs: true,
  conflicts: false,
  local: false,
  uncounted: true,
};

export class Validation implements ValidationService {
  readonly #parts: ValidationParts;

  constructor(parts: ValidationParts) {
    this.#parts = parts;
  }

  concerns(db: DatabaseRecord, edits: readonly Edit[]): boolean {
    return this.#isValidated(db) || edits.some(({ id }) => isDesignId(id));
  }

  async screen(db: DatabaseRecord, edits: readonly Edit[], writer: Writer): Promise<(Edit | Rejection)[]> {
    const verdicts: (Edit | Rejection)[] = [...edits];
    const ordinary = [...edits.keys()].filter((index) => isOrdinary(edits[index] as Edit));
    const validators = ordinary.length > 0 && this.#isValidated(db) ? await this.#validators(db) : [];
    for (let at = 0; validators.length > 0 && at < ordinary.length; at += EDITS_AT_ONCE) {
      let cases = await this.#casesOf(db, ordinary.slice(at, at + EDITS_AT_ONCE), verdicts, writer.newEdits);
      for (const script of validators) cases = await this.#apply(db, script, cases, verdicts, writer);
    }
    for (const [index, edit] of edits.entries()) {
      if (isDesignId(edit.id) && !edit.deleted) verdicts[index] = await this.#admitDesign(db, edit, writer.newEdits);
    }
    return verdicts;
  }

  /** By the present settings: `db` may date from before a slow upload. */
  #isValidated({ name }: DatabaseRecord): boolean {
    return this.#parts.catalog.databases.get(name)?.settings.validated === true;
  }

  async #admitDesign(db: DatabaseRecord, edit: Edit, newEdits: boolean): Promise<Edit | Rejection> {
    const { sandbox, databases } = this.#parts;
    const design = new DesignDocument(edit.id, edit.body);
    try {
      for (const script of newEdits ? design.scripts() : []) {
        await sandbox.run({ database: db.uuid, program: { kind: "filter", script }, shared: "[]", inputs: [] });
      }
    } catch (error) {
      if (!(error instanceof ApiError) || error.code === "service_unavailable") throw error;
      return { error: "compilation_error", reason: error.message };
    }
    // Before the write, so that no validator is ever stored and not enforced.
    if (design.hasValidator && !this.#isValidated(db)) await databases.configure(db, { validated: true });
    return edit;
  }

  async #validators(db: DatabaseRecord): Promise<Script[]> {
    const validators: Script[] = [];
    for await (const page of (await this.#parts.documents.list(db, DESIGN_DOCUMENTS)).pages) {
      validators.push(...page.flatMap(({ id, doc }) => new DesignDocument(id, doc as string).validator() ?? []));
    }
    return validators;
  }

  /** Refuses what would fail now, or a later write could make it succeed on top of a revision that was never shown. */
  async #casesOf(
    db: DatabaseRecord,
    indexes: readonly number[],
    verdicts: (Edit | Rejection)[],
    newEdits: boolean,
  ): Promise<Case[]> {
    const edits = indexes.map((index) => verdicts[index] as Edit);
    const trees = await this.#parts.documents.read(
      db,
      edits.map(({ id }) => id),
    );
    const cases: Case[] = [];
    for (const [at, edit] of edits.entries()) {
      const index = indexes[at] as number;
      const leaves = trees[at] as readonly Leaf[];
      const outcome = applyEdit(leaves, edit, { writeId: "", newEdits, revsLimit: db.settings.revsLimit });
      if ("error" in outcome) verdicts[index] = outcome;
      // A replicated revision that is here already brings nothing to judge.
      else if (newEdits || !leaves.some((leaf) => isOnPath(leaf, edit.rev))) {
        const next = outcome.leaves?.find(({ rev }) => rev === outcome.rev);
        const old = await this.#oldRevision(db, leaves, edit);
        // As in CouchDB, an edit shows the revision that it was sent with.
        const path = newEdits ? { rev: edit.rev, ancestors: old?.ancestors ?? [] } : undefined;
        const newDoc = renderForValidator(edit.id, { ...(next ?? { ...edit, writes: [], attachments: [] }), ...path });
        cases.push({ index, input: `${newDoc},${old ? renderForValidator(edit.id, old) : null}` });
      }
    }
    return cases;
  }

  /** Where a conflict branches from a revision that is no longer kept, the other branch's leaf stands in for it. */
  async #oldRevision(db: DatabaseRecord, leaves: readonly Leaf[], edit: Edit): Promise<Leaf | undefined> {
    const origin = originOf(leaves, edit);
    if (!origin || origin.rev === origin.leaf.rev) return origin?.leaf;
    return (await this.#parts.documents.readReplaced(db, edit.id, origin.rev)) ?? origin.leaf;
  }

  /** Puts the validator's refusals in `verdicts`, and returns the cases that it passed. */
  async #apply(
    db: DatabaseRecord,
    script: Script,
    cases: readonly Case[],
    verdicts: (Edit | Rejection)[],
    { userCtx, security }: Writer,
  ): Promise<Case[]> {
    const job = { database: db.uuid, program: { kind: "validator", script } as const };
    const shared = JSON.stringify([userCtx, security]);
    const passed: Case[] = [];
    for (let next = 0; next < cases.length; ) {
      const inputs = cases.slice(next).map(({ input }) => input);
      const turn = await this.#parts.sandbox.run({ ...job, shared, inputs });
      for (const verdict of turn.verdicts) {
        const judged = cases[next++] as Case;
        if (verdict === true) passed.push(judged);
        else verdicts[judged.index] = verdict as Rejection;
      }
    }
    return passed;
  }
}

function isOrdinary({ id }: Edit): boolean {
  return !isDesignId(id) && !isLocalId(id);
}
