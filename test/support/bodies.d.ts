// The parts of the HTTP API's bodies that the harness reads. docs/openapi.yaml describes them in full.

export interface Attachment {
  content_type: string;
  data: string;
  revpos?: number;
}

export interface Doc {
  _id: string;
  _rev?: string;
  _attachments?: Record<string, Attachment>;
  [member: string]: unknown;
}

export interface WriteResult {
  ok?: true;
  id: string;
  rev: string;
}

export interface AllDocs {
  rows: { key: string; value?: { rev: string; deleted?: true } }[];
}

export interface ChangesPage {
  results: { seq: string; id: string; changes: { rev: string }[]; deleted?: true; doc?: Doc }[];
  last_seq: string;
  pending: number;
  rollback?: Record<string, number>;
}

export interface DecodedToken {
  consistent: boolean;
  ranges: { node: string; range: string; seq: number }[];
}

export interface RangeStatus {
  owner: string;
  durable: number;
  stable: number;
  copies: Record<string, { live: boolean; current?: boolean; low?: number; high?: number }>;
}

export interface Membership {
  all_nodes: string[];
}

export interface ClusterStatus {
  nodes: { name: string; copies: number }[];
}
