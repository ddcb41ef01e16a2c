/** How a request learns that the range which it was meant for has been split. */
import { ApiError } from "@shardfeed/core";

/**
 * A range's number means other documents after a split, so the router never tries it against the newer record. The
 * caller must divide its request again. One that does not passes on a 503, which a client retries.
 */
export class RangeSplit extends ApiError {
  constructor() {
    super("service_unavailable", "The database's ranges have just been split. Ask again.");
  }
}
