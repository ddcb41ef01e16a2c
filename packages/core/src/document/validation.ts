/** Finds and renders the documents that scripts are called with, such as a validator's `oldDoc` and `newDoc`. */
import type { Edit } from "./edit.js";
import { renderDocument } from "./render.js";
import { generationOf, hashOf, isOnPath, type Leaf } from "./revisions.js";

/** CouchDB shows a script this many revisions in `_revisions`. */
const REVISIONS_SHOWN = 20;

/** The stored revision that an edit continues, and the leaf that is or descends from it. */
export interface Origin {
  readonly rev: string;
  readonly leaf: Leaf;
}

/** Returns undefined for a new document, including one that takes the place of a deleted document. */
export function findAncestor(leaves: readonly Leaf[], { rev, ancestors }: Edit): Origin | undefined {
  if (!rev || leaves.length === 0) return undefined;
  for (const [steps, hash] of [hashOf(rev), ...ancestors].entries()) {
    const ancestor = `${generationOf(rev) - steps}-${hash}`;
    const leaf = leaves.find((each) => isOnPath(each, ancestor));
    if (leaf) return { rev: ancestor, leaf };
  }
  return undefined;
}

/** A new document has no revision yet, and is shown without `_rev`. */
export function renderForValidator(id: string, leaf: Leaf): string {
  if (!leaf.rev) return renderDocument(id, leaf).replace(',"_rev":""', "");
  return renderDocument(id, leaf, { _revisions: shownRevisions(leaf) });
}

/** Adds a leaf's `_revisions` to its rendered JSON, which is never an empty object. */
export function withRevisions(json: string, leaf: Leaf): string {
  return `${json.slice(0, -1)},"_revisions":${JSON.stringify(shownRevisions(leaf))}}`;
}

function shownRevisions({ rev, ancestors }: Leaf): { start: number; ids: string[] } {
  return { start: generationOf(rev), ids: [hashOf(rev), ...ancestors.slice(0, REVISIONS_SHOWN - 1)] };
}
