/** Names the inputs that `load` does not read, each with what the user can do instead. */

const COUCH_FILE = "one of CouchDB's own database files. Start CouchDB on it, and copy it with `shardfeed mirror`";
const MONGO_ADVICE = "Export it with mongoexport, and make each `_id` a string";

/** By the first bytes in hex. */
const SIGNATURES: readonly (readonly [RegExp, string])[] = [
  [/^01000000/, COUCH_FILE],
  [/^53514c69746520666f726d6174/, "an SQLite database. Export its rows as JSON, or replicate it if it is PouchDB's"],
  [/^504b0304/, "a zip archive, or a spreadsheet. Unpack it first, or export it as JSON"],
  [/^.{514}7573746172/, "a tar archive. Unpack it first"],
  [/^(28b52ffd|fd377a58|425a683.)/, "packed with zstd, xz or bzip2. Unpack it first"],
  [/^6de29981/, `an archive of mongodump. ${MONGO_ADVICE}`],
  [/^(fffe0000|0000....|..000000)/, "UTF-32. Save it as UTF-8"],
];
export const SIGNATURE_BYTES = 262;

const EXTENSIONS: readonly (readonly [RegExp, string])[] = [
  [/\.couch(\.gz)?$/i, COUCH_FILE],
  [/\.bson(\.gz)?$/i, `BSON. ${MONGO_ADVICE}`],
];

/** For text in which no line begins as a JSON record does. */
const TEXTS: readonly (readonly [RegExp, string])[] = [
  [/[^\P{Cc}\t\r\n]/u, "binary data. If it is a file of `shardfeed backup`, give its directory to `shardfeed restore`"],
  [/^</, "XML or HTML. Convert it to JSON Lines first"],
  [/^.*\t/m, "TSV. Convert it to JSON Lines first, as `mlr --itsv --ojsonl cat` does"],
  [/^.*[,;|]/m, "CSV. Convert it to JSON Lines first, as `mlr --icsv --ojsonl cat` does"],
  [/^/, "not JSON"],
];

export const DIRECTORY = "a directory. If `shardfeed backup` wrote it, use `shardfeed restore`";

/** `head` is the input's first `SIGNATURE_BYTES`, after gzip. */
export function unsupportedBytes(file: string, head: Buffer): string | undefined {
  const binaryByName = head.includes(0) ? firstMatch(EXTENSIONS, file) : undefined;
  return binaryByName ?? firstMatch(SIGNATURES, head.toString("hex", 0, SIGNATURE_BYTES));
}

export function unsupportedText(head: string): string | undefined {
  const text = head.trimStart();
  if (/^[\s[]*\{\s*"_id"\s*:\s*\{\s*"\$oid"/.test(text))
    return `mongoexport's Extended JSON, whose ids are $oid objects. Convert them: jq -c '._id |= .["$oid"]'`;
  if (/^content-type: multipart\//i.test(text))
    return "a MIME dump of couchdb-python. Load it with that package's couchdb-load";
  const mayHoldRecords = text === "" || /^[[{]/.test(text) || /^[ \t\ufeff]*\[?\{[ \t]*(["}]|$)/m.test(text);
  return mayHoldRecords ? undefined : firstMatch(TEXTS, text);
}

function firstMatch(table: readonly (readonly [RegExp, string])[], text: string): string | undefined {
  return table.find(([pattern]) => pattern.test(text))?.[1];
}
