/** Values that come from a variable or from a file. No message repeats either: one may have been set for the other. */
import { closeSync, openSync, readSync } from "node:fs";
import { getSystemErrorMap } from "node:util";
import { OperatorError } from "@shardfeed/core";

/** Room for a bundle of every public authority. */
const FILE_BYTES_MAX = 1024 * 1024;

/** The value of `variable`, or the text of the file that `${variable}_FILE` names. A final line end is no part of it. */
export function readConfidential(variable: string): string | undefined {
  const [given, file] = [process.env[variable], process.env[`${variable}_FILE`]];
  if (given !== undefined && file !== undefined)
    throw new OperatorError(`Set ${variable} or ${variable}_FILE, not both.`);
  const text = file === undefined ? given : readSettingFile(`${variable}_FILE`, file);
  const value = text?.replace(/^\uFEFF|[\r\n]+$/g, "");
  if (file !== undefined && value === "") throw new OperatorError(`The file of ${variable}_FILE is empty.`);
  return value;
}

export interface Credentials {
  readonly name: string;
  readonly password: string;
}

/** An empty value is refused: a variable that failed to expand must not leave the server open. */
export function readCredentials(variable: string): Credentials | undefined {
  const text = readConfidential(variable);
  if (text === undefined) return undefined;
  const [, name, password] = /^([^:]+):(.+)$/s.exec(text) ?? [];
  if (!name || !password) throw new OperatorError(`${variable} must be user:password, with neither part empty.`);
  return { name, password };
}

/** Also reads a pipe, and the UTF-16 that PowerShell writes. */
export function readSettingFile(setting: string, path: string): string {
  const bytes = readStart(setting, path);
  if (bytes.length > FILE_BYTES_MAX) throw new OperatorError(`The file of ${setting} is over ${FILE_BYTES_MAX} bytes.`);
  try {
    return new TextDecoder(bytes[0] === 0xff && bytes[1] === 0xfe ? "utf-16le" : "utf-8", { fatal: true }).decode(
      bytes,
    );
  } catch {
    throw new OperatorError(`The file of ${setting} is not text.`);
  }
}

function readStart(setting: string, path: string): Buffer {
  const bytes = Buffer.allocUnsafeSlow(FILE_BYTES_MAX + 1);
  let fd: number | undefined;
  try {
    fd = openSync(path, "r");
    for (let length = 0; ; ) {
      const more = readSync(fd, bytes, length, bytes.length - length, null);
      length += more;
      if (more === 0) return bytes.subarray(0, length);
    }
  } catch (error) {
    const { errno = 0, code } = error as NodeJS.ErrnoException;
    throw new OperatorError(`Cannot read the file of ${setting}: ${getSystemErrorMap().get(errno)?.[1] ?? code}.`);
  } finally {
    if (fd !== undefined) closeSync(fd);
  }
}
