/** Stores revisions as they are (`new_edits=false`), and names each one that the target will not take. */
import { couchDbProblem } from "@shardfeed/core";
import { HttpError, hasStatus, type RequestParts } from "../../client/client.js";
import { type Database, halves } from "./database.js";
import { isDocumentError } from "./peer.js";
import { joinJson } from "./raw-json.js";
import type { Failure, Revision } from "./revision.js";

/** Errors in a row of `_bulk_docs` that are about the server's state rather than the document. */
const TRANSIENT_ERRORS = new Set(["service_unavailable", "too_many_requests", "timeout"]);

export class RevisionWriter {
  readonly #query: Readonly<Record<string, string>>;

  private constructor(
    readonly db: Database,
    /** Whether the target's `validate_doc_update` functions are kept from judging these writes. */
    readonly skipsValidators: boolean,
  ) {
    this.#query = skipsValidators ? { validate: "false" } : {};
  }

  /** Only Shardfeed can skip validators, and only for an admin. An empty write finds out. */
  static async open(db: Database): Promise<RevisionWriter> {
    const skipping = new RevisionWriter(db, true);
    const isAllowed =
      db.peer.settings.features.includes("mirror") &&
      (await skipping.#post([]).then(
        () => true,
        (error) => (hasStatus(error, 401, 403) ? false : Promise.reject(error)),
      ));
    return isAllowed ? skipping : new RevisionWriter(db, false);
  }

  async write(revisions: readonly Revision[]): Promise<Failure[]> {
    const [only] = revisions;
    if (!only) return [];
    try {
      const rows = await this.#post(revisions);
      // A row that does not say which revision failed counts for each that was sent of its document.
      return rows.flatMap(({ id, rev, error, reason = "" }) =>
        revisions
          .filter((each) => each.id === id && (each.rev === rev || !revisions.some((sent) => sent.rev === rev)))
          .map((each) => ({ id: each.id, rev: each.rev, error: String(error), reason: this.#explain(each, reason) })),
      );
    } catch (error) {
      // CouchDB answers 403 to the whole request for some faults of one design document.
      if (!isDocumentError(error) && !(hasStatus(error, 403) && (await this.#mayWrite()))) throw error;
      if (revisions.length === 1) return [this.#failure(only, error as HttpError)];
      const [first, second] = halves(revisions);
      return [...(await this.write(first)), ...(await this.write(second))];
    }
  }

  /** Stores one revision whose attachments follow it in a `multipart/related` body. */
  async writeMultipart(revision: Revision, parts: RequestParts): Promise<Failure | undefined> {
    const query = { ...this.#query, new_edits: "false" };
    try {
      await this.#send("PUT", this.db.documentPath(revision.id), { ...parts, query }, () => {});
      return undefined;
    } catch (error) {
      if (isDocumentError(error) || hasStatus(error, 401, 403)) return this.#failure(revision, error);
      throw error;
    }
  }

  async #post(revisions: readonly Revision[]): Promise<Partial<Failure>[]> {
    const documents = revisions.map(({ json }) => json);
    const parts = { query: this.#query, body: joinJson('{"new_edits":false,"docs":[', documents, "]}") };
    const rows = await this.#send<Partial<Failure>[]>("POST", `${this.db.path}/_bulk_docs`, parts, (answer) => {
      if (!Array.isArray(answer)) throw this.db.peer.brokenAnswer();
      const transient = answer.find(({ error = "" }) => TRANSIENT_ERRORS.has(error));
      if (transient) throw new HttpError(503, "", transient.reason ?? "");
    });
    const failed = rows.filter(({ error }) => error !== undefined);
    // An error that cannot be matched with a document must not pass for success.
    const stray = failed.find(({ id }) => !revisions.some((each) => each.id === id));
    if (stray) throw new HttpError(400, String(stray.error), stray.reason ?? "");
    return failed;
  }

  #send<T>(method: string, path: string, parts: RequestParts, check: (answer: T) => void): Promise<T> {
    const { peer } = this.db;
    return peer.retry(async () => {
      const response = await peer.open(method, path, parts);
      const { body } = await peer.read<T>(response);
      // The checkpoint must not pass a write that one lost disk would undo.
      if (response.statusCode === 202) throw new HttpError(503, "", "Too few copies have stored a write.");
      check(body);
      return body;
    }, this.db.path);
  }

  #mayWrite(): Promise<boolean> {
    return this.#post([]).then(
      () => true,
      () => false,
    );
  }

  #failure(revision: Revision, { code, status, message }: HttpError): Failure {
    return {
      id: revision.id,
      rev: revision.rev,
      error: code || String(status),
      reason: this.#explain(revision, message),
    };
  }

  /** CouchDB says only "invalid UTF-8 JSON" of a value that it cannot represent. */
  #explain({ json }: Revision, reason: unknown): string {
    const text = typeof reason === "string" ? reason : JSON.stringify(reason);
    const problem = this.db.peer.settings.isShardfeed ? undefined : couchDbProblem(json.toString());
    return problem ? `${text.replace(/\.$/, "")}. ${problem}` : text;
  }
}
