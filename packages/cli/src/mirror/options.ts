/** The flags of `shardfeed mirror`. */
export interface MirrorOptions {
  readonly follow?: boolean;
  readonly all?: boolean;
  readonly readOnly?: boolean;
  readonly check?: boolean;
  readonly verify?: boolean;
  readonly sourceAuth?: "basic" | "cookie";
  readonly targetAuth?: "basic" | "cookie";
  readonly retryFor?: number;
  readonly ca?: string;
  readonly json?: boolean;
}
