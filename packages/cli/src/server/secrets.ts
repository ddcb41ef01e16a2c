/**
 * Reads secrets from environment variables or files. No error message repeats a value or a path, because an operator
 * may have put a password where the path belongs.
 */
import { closeSync, openSync, readSync } from "node:fs";
import { getSystemErrorMap } from "node:util";
import { OperatorError } from "@shardfeed/core/basics";

/** This is enough for a bundle of every public certificate authority. */
const FILE_BYTES_MAX = 1024 * 1024;

/** Reads `variable`, or the file that `${variable}_FILE` names, without a byte order mark or final line ends. */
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

/** An empty value is refused, so that a shell variable that failed to expand does not leave the server open. */
export function readCredentials(variable: string): Credentials | undefined {
  const text = readConfidential(variable);
  if (text === undefined) return undefined;
  const [, name, password] = /^([^:]+):(.+)$/s.exec(text) ?? [];
  if (!name || !password) throw new OperatorError(`${variable} must be user:password, with neither part empty.`);
  return { name, password };
}

/** Reads a small text file. It may also be a pipe, or be in the UTF-16 that PowerShell writes. */
export function readSettingFile(setting: string, path: string): string {
  const bytes = readUpToLimit(setting, path);
  if (bytes.length > FILE_BYTES_MAX) throw new OperatorError(`The file of ${setting} is over ${FILE_BYTES_MAX} bytes.`);
  const encoding = bytes[0] === 0xff && bytes[1] === 0xfe ? "utf-16le" : "utf-8";
  try {
    return new TextDecoder(encoding, { fatal: true }).decode(bytes);
  } catch {
    throw new OperatorError(`The file of ${setting} is not text.`);
  }
}

function readUpToLimit(setting: string, path: string): Buffer {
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
