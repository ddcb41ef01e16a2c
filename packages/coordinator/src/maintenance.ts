import { ApiError, type DatabaseRecord, type Since } from "@shardfeed/core";
import { allOf, type Router } from "./router.js";
import { belongsTo } from "./tokens.js";

/** Work that an operator asks for on a whole database. */
export class Maintenance {
  readonly #router: Router;

  constructor(router: Router) {
    this.#router = router;
  }

  /** Rule 9. Resolves once every copy of every range has dropped the tombstones that `through` has passed. */
  async trim(db: DatabaseRecord, through: Since): Promise<void> {
    if (!belongsTo(through, db)) throw new ApiError("bad_request", "`through` must be a token of this database.");
    await allOf(
      through.ranges.map(({ place }, range) =>
        this.#router.send({ db, range }, (node, to) => node.call("trim", { ...to, through: place })),
      ),
    );
  }
}
