/**
 * Protocol levels, by which releases work side by side. Each process announces the highest level that it speaks, and
 * sends a peer only what that peer's level includes.
 */

/** The level of a process that announces none, which is release 0.1.0. */
export const FIRST_PROTOCOL = 1;
/** From this level on, processes exchange their clocks and the health of their disks. */
export const STATUS_PROTOCOL = 2;
/** The level that this program speaks. */
export const PROTOCOL = 2;
