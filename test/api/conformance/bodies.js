// Decodes the body of a response into each of the forms that a case can state expectations about.

/** `json` is set if the body is JSON, and `parts` if it is multipart. Each part is decoded in the same way. */
export function decodeBody(headers, bytes) {
  const text = bytes.toString("utf8");
  return { headers, bytes, text, json: tryJson(text), parts: decodeParts(headers["content-type"], bytes) };
}

export function tryJson(text) {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

function decodeParts(type, bytes) {
  if (!type?.toLowerCase().startsWith("multipart/")) return undefined;
  const delimiter = `\r\n--${type.match(/boundary="?([^";]*)/i)?.[1]}`;
  // Latin-1 has one character for each byte, so binary parts survive being handled as strings.
  const [, ...pieces] = `\r\n${bytes.toString("latin1")}`.split(delimiter);
  const isComplete = pieces.at(-1)?.startsWith("--");
  return isComplete ? pieces.slice(0, -1).map(decodePart) : undefined;
}

function decodePart(piece) {
  const [head] = piece.split("\r\n\r\n", 1);
  const headers = {};
  for (const line of head.split("\r\n").slice(1)) {
    const colon = line.indexOf(":");
    headers[line.slice(0, colon).toLowerCase()] = line.slice(colon + 1).trim();
  }
  return decodeBody(headers, Buffer.from(piece.slice(head.length + 4), "latin1"));
}
