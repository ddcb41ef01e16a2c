/** A setting that can change while the server runs, such as the content of a file. */
export interface Reloadable<T> {
  readonly current: T;
  /** `listener` is called after each change of `current`. */
  onChange(listener: () => void): void;
}
