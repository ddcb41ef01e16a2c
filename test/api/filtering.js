// What the quick and the slow tests of filters share.
import { expect } from "vitest";
import { createDatabase } from "../support/database.js";

export const SCRIPT = { filter: "app/f" };
export const SELECTOR = { filter: "_selector" };

let databases = 0;

export async function seededDatabase(http, docs, q = 4) {
  const db = await createDatabase(http, `db${++databases}`, { q, n: 3 });
  await db.load(docs);
  return db;
}

/** The design document whose filter `SCRIPT` names. */
export const design = (source, more) => ({ _id: "_design/app", filters: { f: source }, ...more });

export const ask = (db, query, body = {}) => db.http.post(`${db.path}/_changes`, body, query);

export async function page(db, query, body) {
  const answer = await ask(db, query, body);
  expect(answer.status, answer.text).toBe(200);
  return answer.body;
}
