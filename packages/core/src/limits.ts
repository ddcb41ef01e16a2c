const MIB = 1024 * 1024;

/** The limits that a client can meet. Each is stated in docs/limits.md. */
export const LIMITS = {
  rangesMax: 256,
  databaseNameLengthMax: 238,
  idBytesMax: 8192,
  revLengthMax: 256,
  /** Of a revision given with `new_edits=false`. */
  generationMax: 2 ** 48,
  documentBytesMax: 8 * MIB,
  /** All the leaves of a document together, without attachments. */
  entryBytesMax: 64 * MIB,
  requestBytesMax: 64 * MIB,
  /** Documents in `_bulk_docs`, or `keys` in `_all_docs`. */
  requestItemsMax: 250_000,
  /** Names in `_dbs_info`. */
  databasesAskedMax: 100,
  uuidsMax: 1000,
  /** Open at once on one coordinator, beyond which no live feed is opened. */
  feedsMax: 20_000,
  nestingMax: 256,
  leavesMax: 1000,
  revsLimitMax: 10_000,
  tokenLengthMax: 60_000,
  securityBytesMax: 64 * 1024,
} as const;
