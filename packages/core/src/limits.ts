const MIB = 1024 * 1024;

/** The limits that a client can meet. Each is stated in docs/reference/limits.md. */
export const LIMITS = {
  rangesMax: 256,
  /** Over a cluster's life, since a token names a node by an index of 10 bits. */
  nodeNamesMax: 1024,
  databaseNameLengthMax: 238,
  idBytesMax: 8192,
  revLengthMax: 256,
  /** Of a revision given with `new_edits=false`. */
  generationMax: 2 ** 48,
  documentBytesMax: 8 * MIB,
  /** All the leaves of a document together, without attachments. */
  entryBytesMax: 64 * MIB,
  attachmentsMax: 1000,
  /** All the attachments of one revision together. Each arrives in a request, and so has that limit too. */
  attachmentsBytesMax: 128 * MIB,
  /** An attachment's name, and its content type. */
  attachmentLabelLengthMax: 1024,
  /** Revisions in `open_revs` or `atts_since`, or for one document in `_revs_diff`. */
  revsAskedMax: 10_000,
  requestBytesMax: 64 * MIB,
  /** Documents in `_bulk_docs`, or `keys` in `_all_docs`. */
  requestItemsMax: 250_000,
  /** Values and escapes in one document, or in another body. More than fit in `documentBytesMax`. */
  jsonValuesMax: 5_000_000,
  /** By all the requests in progress on one coordinator. */
  heldBytesMax: 256 * MIB,
  /** Beyond that, for requests of at most `smallRequestBytesMax`. */
  heldReserveBytes: 64 * MIB,
  smallRequestBytesMax: 64 * 1024,
  /** What each document of a `_bulk_docs` counts as holding, beside its text. */
  heldBytesPerDocument: 512,
  /** Requests that wait for nodes to store their documents, on one coordinator. */
  writesMax: 10_000,
  /** What the open responses of one coordinator hold of the nodes' answers. */
  readBytesMax: 96 * MIB,
  /** A response that holds no more than this finds room long after larger ones have to wait. */
  smallReadBytesMax: 96 * 1024,
  /** How long a response waits for room: before it has begun, and after. */
  readWaitMsMax: 10_000,
  readResumeMsMax: 300_000,
  /** While any response waits for room, a client that has taken nothing for this long is cut off. */
  readStallMsMax: 60_000,
  /** Long responses that are being compressed at once. Each takes up to a megabyte. */
  compressionsMax: 32,
  headersMsMax: 20_000,
  /** A body must grow by `bodyStepBytesMin` in each such span. */
  bodyStepMs: 20_000,
  bodyStepBytesMin: 1024,
  requestMsMax: 300_000,
  /** Names in `_dbs_info`. */
  databasesAskedMax: 100,
  uuidsMax: 1000,
  /** Open at once on one coordinator, beyond which no live feed is opened. */
  feedsMax: 20_000,
  /** A selector, or the body of a request for a JavaScript filter. */
  filterBytesMax: MIB,
  filterIdsBytesMax: 16 * MIB,
  fieldsBytesMax: 64 * 1024,
  selectorNestingMax: 64,
  /** Fields and operators. The values in `$in` do not count. */
  selectorTermsMax: 10_000,
  /** All the patterns of one selector together. */
  regexLengthMax: 8192,
  /** For a script or selector on one document. */
  scriptMsMax: 5000,
  scriptBytesMax: 128 * MIB,
  nestingMax: 256,
  leavesMax: 1000,
  channelsPerDocumentMax: 1000,
  channelsPerRequestMax: 1000,
  revsLimitMax: 10_000,
  tokenLengthMax: 60_000,
  /** With the URL: the longest token, and Node's usual allowance for the rest. */
  headerBytesMax: 60_000 + 16 * 1024,
  securityBytesMax: 64 * 1024,
  userNameBytesMax: 256,
  signInBytesMax: 16 * 1024,
  sessionSecondsMax: 600,
  passwordIterationsMax: 2_000_000,
  /** In one `_bulk_docs`. */
  passwordsSetMax: 200,
  passwordsWaitingMax: 128,
  /** In a burst, for one name from one address. */
  signInFailuresMax: 10,
  /** In a burst, for all names from one address. */
  addressFailuresMax: 100,
} as const;
