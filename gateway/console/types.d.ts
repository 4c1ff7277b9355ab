// The answers of the REST API, as far as the console reads them. Only the type checker sees this file.

type Child = Node | string | number | false | null | undefined | Child[];

interface Identity {
  role: string;
  is_admin: boolean;
  database: string;
}

/** What a page is opened with. The signal aborts when it is left. */
interface Visit {
  identity: Identity;
  argument: string;
  signal: AbortSignal;
}

interface Failure {
  message: string;
  code?: string;
  detail?: string | null;
  hint?: string | null;
  position?: number | null;
}

interface Done {
  command: string;
  notices: string[];
  job: number | null;
  rows: Record<string, string>[];
}

interface Cube {
  name: string;
  fact: string;
  state: string;
  freshness: string;
  built_at: string | null;
  segments: number | null;
  fact_rows: number | null;
  bytes: number | null;
  hits: number | null;
  hit_rate: number | null;
  reason: string | null;
  delta_rows: number | null;
  upstream_rows: number | null;
}

interface Star {
  tables: {
    name: string;
    alias: string;
    keys: { column: string; parent: string; parent_column: string }[];
  }[];
  dimensions: { name: string; table: string | null }[];
  measures: string[];
}

interface Definition extends Star {
  statement: string;
  partition_by: string | null;
}

interface Segment {
  low: string | null;
  high: string | null;
  nulls: boolean;
  state: string;
  fact_rows: number;
  bytes: number;
}

interface Cuboid {
  cuboid: number;
  dimensions: string;
  rows: number;
  bytes: number;
  hits: number;
}

interface Check {
  check: string;
  subject: string;
  result: string;
  detail: string | null;
}

interface Job {
  job: number;
  cube: string;
  task: string;
  state: string;
  stage: string | null;
  rows: number;
  expected_rows: number | null;
  waiting_for: string | null;
  attempts: number;
  error: string | null;
  requested_by: string | null;
  created_at: string;
  finished_at: string | null;
}

interface Routed {
  statement: string;
  route: string;
  cube: string | null;
  miss: string | null;
  reason: string | null;
  hint: string | null;
}

interface LoggedQuery extends Routed {
  at: string;
  role: string;
  queries: number;
  milliseconds: number;
}

interface Shape extends Routed {
  fix: string | null;
  queries: number;
  total_ms: number;
  mean_ms: number;
  last_at: string;
}

interface Minute {
  minute: string;
  hits: number;
  misses: number;
  hit_ms: number | null;
  miss_ms: number | null;
  saved_ms: number | null;
}

interface Recommendation {
  statement: string;
  queries: number;
  saved_ms: number;
}

interface Access {
  role: string;
  cube: string;
  table: string;
  columns: string | null;
  hidden_columns: string | null;
  row_filter: string | null;
  source: string | null;
}

interface Rule {
  name: string;
  cube: string;
  role: string;
  rows: string | null;
  hidden_columns: string | null;
  state: string;
  drift: string | null;
}

interface AuditEntry {
  changed_at: string;
  changed_by: string;
  action: string;
  rule: string;
  cube: string;
  role: string;
}

interface Result {
  command: string;
  columns: { name: string; type: string | null }[];
  rows: (string | null)[][];
  row_count: number;
}

interface Reply {
  results: Result[];
  notices: string[];
  milliseconds: number;
  explanation: string[] | null;
}

interface Table {
  oid: number;
  schema: string;
  name: string;
  sql: string;
  schema_sql: string;
  rows: number | null;
}

interface TableColumn {
  name: string;
  sql: string;
  type: string;
  kind: "integer" | "number" | "time" | "other";
  values: number | null;
  is_unique: boolean;
}

interface TableJoin {
  lookup: number;
  columns: string[];
  lookup_columns: string[];
  is_foreign_key: boolean;
}
