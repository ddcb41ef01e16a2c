/** What the mirror handles: the revisions that a feed lists, one revision as a server sent it, and a failure. */
import { isDesignId } from "@shardfeed/core";

/** Leaf revisions of one document. */
export interface Change {
  readonly id: string;
  readonly revs: readonly string[];
}

export interface AttachmentStub {
  readonly content_type?: string;
  readonly digest?: string;
  readonly length?: number;
  readonly revpos?: number;
}

export interface Revision {
  readonly id: string;
  readonly rev: string;
  /** The document with its `_revisions`, byte for byte. */
  readonly json: Buffer;
  /** The same, parsed. It is only looked at, and never sent, because parsing rounds large numbers. */
  readonly fields: {
    readonly _revisions?: { readonly start: number; readonly ids: readonly string[] };
    readonly _deleted?: boolean;
    readonly _attachments?: Readonly<Record<string, AttachmentStub>>;
    readonly [name: string]: unknown;
  };
}

/** A revision that could not be read or written. `error` and `reason` are as in CouchDB's errors. */
export interface Failure {
  readonly id: string;
  readonly rev: string;
  readonly error: string;
  readonly reason: string;
}

/** Whether `rev` is the revision itself, or is in its history. */
export function descendsFrom({ rev: own, fields }: Revision, rev: string): boolean {
  const { start = 0, ids = [] } = fields._revisions ?? {};
  return rev === own || ids[start - Number.parseInt(rev, 10)] === rev.slice(rev.indexOf("-") + 1);
}

export function attachmentBytes({ fields }: Revision): number {
  return Object.values(fields._attachments ?? {}).reduce((sum, { length = 0 }) => sum + length, 0);
}

export function hasValidator({ id, fields }: Revision): boolean {
  return isDesignId(id) && !fields._deleted && fields.validate_doc_update !== undefined;
}
