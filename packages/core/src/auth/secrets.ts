/** The cluster's secret, and the one that it is replacing. */

/**
 * While the secret is rotated, a process proves itself with both secrets and accepts a proof by either. So two
 * processes understand each other whenever they have one secret in common.
 */
export interface Secrets {
  readonly secret: string;
  readonly previousSecret?: string | undefined;
}

/** The current secret comes first. */
export function acceptedSecrets({ secret, previousSecret }: Secrets): string[] {
  return previousSecret === undefined ? [secret] : [secret, previousSecret];
}
