/** What `validate_doc_update` is shown of a write. */
import type { Edit } from "./edit.js";
import { renderDocument } from "./render.js";
import { generationOf, hashOf, isOnPath, type Leaf } from "./revisions.js";

/** As CouchDB gives to scripts. */
const REVISIONS_SHOWN = 20;

/** The stored revision that an edit continues, and the leaf that is or descends from it. */
export interface Origin {
  readonly rev: string;
  readonly leaf: Leaf;
}

/** None for a new document, also one that takes the place of a deleted one. */
export function originOf(leaves: readonly Leaf[], { rev, ancestors }: Edit): Origin | undefined {
  if (!rev || leaves.length === 0) return undefined;
  for (const [steps, hash] of [hashOf(rev), ...ancestors].entries()) {
    const ancestor = `${generationOf(rev) - steps}-${hash}`;
    const leaf = leaves.find((each) => isOnPath(each, ancestor));
    if (leaf) return { rev: ancestor, leaf };
  }
  return undefined;
}

/** A `rev` of "" is left out. */
export function renderForValidator(id: string, leaf: Leaf): string {
  if (!leaf.rev) return renderDocument(id, leaf).replace(',"_rev":""', "");
  const ids = [hashOf(leaf.rev), ...leaf.ancestors.slice(0, REVISIONS_SHOWN - 1)];
  return renderDocument(id, leaf, { _revisions: { start: generationOf(leaf.rev), ids } });
}
