/** Checks edits before they are written: design documents must compile, and others must pass `validate_doc_update`. */
import type { Catalog } from "@shardfeed/catalog";
import {
  AFTER_DESIGN,
  ALL_CHANNELS,
  ApiError,
  applyEdit,
  applyMemberEdit,
  type Channels,
  type DatabaseRecord,
  DESIGN_PREFIX,
  DesignDocument,
  type Edit,
  findAncestor,
  isDesignId,
  isLocalId,
  isOnPath,
  type Leaf,
  mayReadDocument,
  mayReadRevision,
  type Rejection,
  renderForValidator,
  type Script,
} from "@shardfeed/core";
import type { Sandbox } from "@shardfeed/sandbox";
import type { DatabaseService, DocumentService, ListOptions, ValidationService, Writer } from "../service.js";

/** An edit for the validators: its index in the request, and the JSON text of `newDoc` and `oldDoc`. */
interface Check {
  readonly index: number;
  readonly input: string;
  /** The writer may not read `oldDoc`, and a validator's message could quote it. */
  readonly isSecret: boolean;
}

/** How many documents are read and held in memory at once. */
const EDITS_AT_ONCE = 200;
const REFUSED_UNSEEN: Rejection = {
  error: "forbidden",
  reason: "A validator refused the write. Its reason is withheld, because you may not read the revision that it saw.",
};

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
  constructor(
    private readonly catalog: Catalog,
    private readonly databases: Pick<DatabaseService, "configure">,
    private readonly documents: Pick<DocumentService, "list" | "read" | "readReplaced" | "readDepartures">,
    private readonly sandbox: Sandbox,
  ) {}

  applies(db: DatabaseRecord, edits: readonly Edit[]): boolean {
    return this.#isValidated(db) || edits.some(({ id }) => isDesignId(id));
  }

  async validate(db: DatabaseRecord, edits: readonly Edit[], writer: Writer): Promise<(Edit | Rejection)[]> {
    const verdicts: (Edit | Rejection)[] = [...edits];
    const ordinary = [...edits.keys()].filter((index) => isOrdinary(edits[index] as Edit));
    const runsValidators = ordinary.length > 0 && !writer.skipsValidators && this.#isValidated(db);
    const validators = runsValidators ? await this.#validators(db) : [];
    for (let at = 0; validators.length > 0 && at < ordinary.length; at += EDITS_AT_ONCE) {
      let checks = await this.#prepareChecks(db, ordinary.slice(at, at + EDITS_AT_ONCE), verdicts, writer);
      for (const script of validators) checks = await this.#runValidator(db, script, checks, verdicts, writer);
    }
    for (const [index, edit] of edits.entries()) {
      if (isDesignId(edit.id) && !edit.deleted) verdicts[index] = await this.#checkDesign(db, edit, writer.newEdits);
    }
    return verdicts;
  }

  /** Uses the current settings, because the caller's record may date from before a slow upload. */
  #isValidated({ name }: DatabaseRecord): boolean {
    return this.catalog.databases.get(name)?.settings.validated === true;
  }

  async #checkDesign(db: DatabaseRecord, edit: Edit, newEdits: boolean): Promise<Edit | Rejection> {
    const design = new DesignDocument(edit.id, edit.body);
    try {
      for (const script of newEdits ? design.scripts() : []) {
        await this.sandbox.run({ database: db.uuid, program: { kind: "filter", script }, shared: "[]", inputs: [] });
      }
    } catch (error) {
      if (!(error instanceof ApiError) || error.code === "service_unavailable") throw error;
      return { error: "compilation_error", reason: error.message };
    }
    // The setting changes before the write, so that no validator is ever stored without being enforced.
    if (design.hasValidator && !this.#isValidated(db)) await this.databases.configure(db, { validated: true });
    return edit;
  }

  async #validators(db: DatabaseRecord): Promise<Script[]> {
    const validators: Script[] = [];
    for await (const page of (await this.documents.list(db, DESIGN_DOCUMENTS)).pages) {
      validators.push(...page.flatMap(({ id, doc }) => new DesignDocument(id, doc as string).validator() ?? []));
    }
    return validators;
  }

  /** Refuses edits that would fail now. A later write could make one succeed on a revision that no validator saw. */
  async #prepareChecks(
    db: DatabaseRecord,
    indexes: readonly number[],
    verdicts: (Edit | Rejection)[],
    { newEdits, channels: names }: Writer,
  ): Promise<Check[]> {
    const channels = names && new Set(names);
    const edits = indexes.map((index) => verdicts[index] as Edit);
    const ids = edits.map(({ id }) => id);
    const trees = await this.documents.read(db, ids);
    const checks: Check[] = [];
    for (const [at, edit] of edits.entries()) {
      const index = indexes[at] as number;
      const leaves = trees[at] as readonly Leaf[];
      const context = { writeId: "", newEdits, revsLimit: db.settings.revsLimit };
      const left = channels ? await this.#channelsLeft(db, edit.id, leaves, channels) : [];
      const outcome = channels
        ? applyMemberEdit(leaves, edit, context, { channels, left })
        : applyEdit(leaves, edit, context);
      if ("error" in outcome) verdicts[index] = outcome;
      // A replicated revision that is already stored changes nothing, so it needs no validation.
      else if (newEdits || !leaves.some((leaf) => isOnPath(leaf, edit.rev))) {
        const next = outcome.leaves?.find(({ rev }) => rev === outcome.rev);
        const old = await this.#oldRevision(db, leaves, edit);
        // As in CouchDB, the validator sees the revision that the edit was sent with.
        const path = newEdits ? { rev: edit.rev, ancestors: old?.ancestors ?? [] } : undefined;
        const newDoc = renderForValidator(edit.id, { ...(next ?? { ...edit, writes: [], attachments: [] }), ...path });
        const isSecret = !!channels && !!old && isWithheld(edit.id, leaves, old, channels);
        checks.push({ index, input: `${newDoc},${old ? renderForValidator(edit.id, old) : null}`, isSecret });
      }
    }
    return checks;
  }

  /**
   * All the member's channels if the document has left one of them, and `*` if it has left only others. The range's
   * owner checks which, when it writes.
   */
  async #channelsLeft(db: DatabaseRecord, id: string, leaves: readonly Leaf[], channels: Channels): Promise<string[]> {
    if (leaves.length === 0 || mayReadDocument(id, leaves, channels)) return [];
    for (const names of [[...channels], [ALL_CHANNELS]]) {
      if ((await this.documents.readDepartures(db, id, names)).length > 0) return names;
    }
    return [];
  }

  /** If a conflict branches from a revision that is no longer kept, the other branch's leaf is used in its place. */
  async #oldRevision(db: DatabaseRecord, leaves: readonly Leaf[], edit: Edit): Promise<Leaf | undefined> {
    const origin = findAncestor(leaves, edit);
    if (!origin || origin.rev === origin.leaf.rev) return origin?.leaf;
    return (await this.documents.readReplaced(db, edit.id, origin.rev)) ?? origin.leaf;
  }

  /** Puts the validator's refusals in `verdicts`, and returns the checks that passed. */
  async #runValidator(
    db: DatabaseRecord,
    script: Script,
    checks: readonly Check[],
    verdicts: (Edit | Rejection)[],
    { userCtx, security }: Writer,
  ): Promise<Check[]> {
    const job = { database: db.uuid, program: { kind: "validator", script } as const };
    const shared = JSON.stringify([userCtx, security]);
    const passed: Check[] = [];
    for (let next = 0; next < checks.length; ) {
      const inputs = checks.slice(next).map(({ input }) => input);
      const result = await this.sandbox.run({ ...job, shared, inputs });
      for (const verdict of result.verdicts) {
        const check = checks[next++] as Check;
        if (verdict === true) passed.push(check);
        else verdicts[check.index] = check.isSecret ? REFUSED_UNSEEN : (verdict as Rejection);
      }
    }
    return passed;
  }
}

/** Whether the revision has content that the member may not read. None of a deleted document's may be read. */
function isWithheld(id: string, leaves: readonly Leaf[], revision: Leaf, channels: Channels): boolean {
  const hasContent = revision.body !== "{}" || revision.attachments.length > 0;
  return hasContent && !(mayReadDocument(id, leaves, channels) && mayReadRevision(revision, channels));
}

function isOrdinary({ id }: Edit): boolean {
  return !isDesignId(id) && !isLocalId(id);
}
