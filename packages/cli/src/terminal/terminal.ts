/** What is written for people. Logs are JSON, and go through `Env`. */
export const COMPLAINT_PREFIX = "shardfeed: ";

export function say(text: string): void {
  console.log(text);
}

/** Always one line. */
export function complain(message: string): void {
  console.error(COMPLAINT_PREFIX + message.trim().replace(/\s*\n\s*/g, " "));
}

export function shellQuote(word: string): string {
  return /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'\\''`)}'`;
}
