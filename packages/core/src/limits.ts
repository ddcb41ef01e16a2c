/** The fixed limits that a client can run into. Each is stated in docs/reference/limits.md. */

const MIB = 1024 * 1024;

export const LIMITS = {
  rangesMax: 256,
  /** Counted over a cluster's whole life, because a token names a node by an index of 10 bits. */
  nodeNamesMax: 1024,
  databaseNameLengthMax: 238,
  idBytesMax: 8192,
  revLengthMax: 256,
  /** The highest generation of a revision that is stored with `new_edits=false`. */
  generationMax: 2 ** 48,
  documentBytesMax: 8 * MIB,
  /** All the leaves of a document together, without attachments. */
  entryBytesMax: 64 * MIB,
  attachmentsMax: 1000,
  /** All the attachments of one revision together. A single one is also bounded by `requestBytesMax`. */
  attachmentsBytesMax: 128 * MIB,
  /** An attachment's name, and its content type. */
  attachmentLabelLengthMax: 1024,
  /** Revisions in `open_revs` or `atts_since`. */
  revsAskedMax: 10_000,
  requestBytesMax: 64 * MIB,
  /** A multipart body may have this much more, for the document and the framing, so that any attachment fits. */
  multipartExtraBytes: 16 * MIB,
  /** Documents in `_bulk_docs`, or `keys` in `_all_docs`. */
  requestItemsMax: 250_000,
  /** JSON values and escapes in one document or other body. A document within `documentBytesMax` never has more. */
  jsonValuesMax: 5_000_000,
  /** The request bodies that one coordinator holds in memory at once. */
  heldBytesMax: 256 * MIB,
  /** Extra room beyond `heldBytesMax`, which only requests of at most `smallRequestBytesMax` may use. */
  heldReserveBytes: 64 * MIB,
  smallRequestBytesMax: 64 * 1024,
  /** The overhead that each document of a `_bulk_docs` adds to the held bytes, besides its text. */
  heldBytesPerDocument: 512,
  /** Requests that wait for nodes to store their documents, on one coordinator. */
  writesMax: 10_000,
  /** The nodes' answers that one coordinator holds in memory for its open responses. */
  readBytesMax: 96 * MIB,
  /** A response that holds no more than this still gets memory when larger ones have to wait. */
  smallReadBytesMax: 96 * 1024,
  /** How long a response waits for memory: before it has sent anything, and once it has. */
  readWaitMsMax: 10_000,
  readResumeMsMax: 300_000,
  /** While any response waits for memory, a client that has read nothing for this long is disconnected. */
  readStallMsMax: 60_000,
  /** Long responses that are being compressed at once. Each takes up to a megabyte. */
  compressionsMax: 32,
  headersMsMax: 20_000,
  /** A request body must grow by `bodyStepBytesMin` in every `bodyStepMs`. */
  bodyStepMs: 20_000,
  bodyStepBytesMin: 1024,
  requestMsMax: 300_000,
  /** Names in `_dbs_info`. */
  databasesAskedMax: 100,
  uuidsMax: 1000,
  /** A coordinator that has this many feeds open accepts no further live feed. */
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
  /** The processor time of a script or a selector on one document. */
  scriptMsMax: 5000,
  scriptBytesMax: 128 * MIB,
  nestingMax: 256,
  /** All the leaves of a document. Only new winners, and live leaves that are then deleted, can lead this far. */
  leavesMax: 10_000,
  liveLeavesMax: 1000,
  deletedLeavesMax: 3000,
  /** The part of `entryBytesMax` that a further deleted leaf may not use. */
  liveReserveBytes: 16 * MIB,
  channelsPerDocumentMax: 1000,
  channelsPerRequestMax: 1000,
  /** The stored sets of channels that one user's tokens can name, in one database. */
  channelSetsPerUserMax: 1000,
  /** A reader's channels may change one time less than this before it has caught up with any of the changes. */
  tokenLayersMax: 12,
  revsLimitMax: 10_000,
  tokenLengthMax: 60_000,
  /** The headers and the URL together: the longest token, plus Node's usual allowance for the rest. */
  headerBytesMax: 60_000 + 16 * 1024,
  /** The consumers of one database, and their definitions together. */
  consumersMax: 100,
  consumersBytesMax: 512 * 1024,
  leaseMsMin: 100,
  leaseMsMax: 24 * 3600 * 1000,
  holdMsMax: 3650 * 24 * 3600 * 1000,
  attemptsMax: 1_000_000,
  batchRowsMax: 10_000,
  /** A consumer's batch takes no more rows once they have this many characters. */
  batchLengthMax: 4 * MIB,
  takeWaitMsMax: 300_000,
  /** Takes that one coordinator works on or holds waiting. */
  takesMax: 10_000,
  /** The parked rows of one range of one consumer. A longer reason is cut. */
  parkedRowsMax: 1000,
  parkedBytesMax: 512 * 1024,
  parkedReasonLengthMax: 300,
  /** One batch of a backup. It is near a megabyte unless a single document, with all its leaves, is longer. */
  backupBatchBytesMax: 224 * MIB,
  /** Mirrors whose lag a cluster shows, the size of a report, and how long one that has stopped stays listed. */
  mirrorsMax: 1000,
  mirrorReportBytesMax: 4096,
  mirrorSilenceSecondsMax: 7 * 24 * 3600,
  securityBytesMax: 64 * 1024,
  userNameBytesMax: 256,
  signInBytesMax: 16 * 1024,
  sessionSecondsMax: 600,
  passwordIterationsMax: 2_000_000,
  /** Passwords that one `_bulk_docs` may set. */
  passwordsSetMax: 200,
  passwordsWaitingMax: 128,
  /** Failed sign-ins in one burst, for one name from one address. */
  signInFailuresMax: 10,
  /** Failed sign-ins in one burst, for all names from one address. */
  addressFailuresMax: 100,
  /** The keys for bearer tokens in one file, or at one URL. */
  jwtKeysMax: 100,
  /** How long the keys of a JWKS URL stay in use while it cannot be fetched. */
  jwksStaleMsMax: 24 * 3600 * 1000,
} as const;
