// Preloaded into a node, this throws in the middle of storing the document "poison", after its entry has been put.
import { EntryLog } from "../../packages/node/dist/storage/entry-log.js";

const { put } = EntryLog.prototype;
EntryLog.prototype.put = function (branch, stored) {
  put.call(this, branch, stored);
  if (stored.row.idJson === '"poison"') throw new Error("a planted fault");
};
