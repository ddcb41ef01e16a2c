// Steps and values that several groups of cases use.
import { ARRAY, TOKEN } from "../patterns.js";

export const BAD_REQUEST = "400 bad_request";
export const NOT_FOUND = "404 not_found";
export const CONFLICT = "409 conflict";
export const BAD_CONTENT_TYPE = "415 bad_content_type";

/** Rows are in the order of their writes only within one range. */
export const ONE_RANGE = { q: 1 };

/** Keeps the present end of the feed, which later steps refer to as `MARK`. */
export const SET_MARK = { get: "_changes", json: { results: ARRAY, last_seq: TOKEN }, keep: "mark" };
export const MARK = "{mark.json.last_seq}";

/** The ids doc000, doc001 and so on. */
export const numberedIds = (count) => Array.from({ length: count }, (_, at) => `doc${String(at).padStart(3, "0")}`);

export const repeat = (count, item) => Array(count).fill(item);
export const pluckIds = (rows) => rows.map(({ id }) => id);

/** The number at the front of a token. */
export const tokenNumber = (token) => Number.parseInt(token, 10);
