/**
 * Lines of UTF-8 that stay as bytes, and are decoded one at a time. A megabyte of strings that outlived a few turns of
 * the event loop would reach V8's old generation, and a steady supply of those causes one full collection after another.
 */
const NEWLINE = 0x0a;
const DIGIT_ZERO = 0x30;

export class Lines {
  /** `starts` has the offset of each line, and then the offset after the last line's break. */
  private constructor(
    private readonly bytes: Buffer,
    private readonly starts: readonly number[],
  ) {}

  /** What follows the last line break is no line. */
  static of(bytes: Buffer): Lines {
    const starts = [0];
    for (let at = bytes.indexOf(NEWLINE); at >= 0; at = bytes.indexOf(NEWLINE, at + 1)) starts.push(at + 1);
    return new Lines(bytes, starts);
  }

  get length(): number {
    return Math.max(0, this.starts.length - 1);
  }

  text(index: number): string {
    return this.bytes.toString("utf8", this.starts[index], (this.starts[index + 1] as number) - 1);
  }

  /** The number with which a line begins, or 0. */
  leadingNumber(index: number): number {
    let value = 0;
    for (let at = this.starts[index] as number; ; at++) {
      const digit = (this.bytes[at] as number) - DIGIT_ZERO;
      if (digit < 0 || digit > 9) return value;
      value = value * 10 + digit;
    }
  }

  slice(from: number, to: number): Lines {
    return new Lines(this.bytes, this.starts.slice(from, to + 1));
  }

  map<T>(convert: (text: string) => T): T[] {
    const results: T[] = [];
    for (let index = 0; index < this.length; index++) results.push(convert(this.text(index)));
    return results;
  }
}
