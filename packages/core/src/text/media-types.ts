/** The media types that more than one package names. */
export const BINARY_TYPE = "application/octet-stream";
