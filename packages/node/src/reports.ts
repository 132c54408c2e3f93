/** What a command prints with `--json`. The types name the keys that most programs need, and a report has more. */
export interface Report {
  [key: string]: unknown;
}

export interface Notice {
  kind: string;
  message: string;
}

export interface Work extends Report {
  rows_expired: number;
  rows_indexed: number;
  fragments_compacted: number;
  versions_removed: number;
  bytes_written: number;
  bytes_freed: number;
  notices: Notice[];
}

export interface EstimateReport extends Report {
  rows: number;
  rows_due: number;
  bytes_now: number;
  bytes_after: number;
  /** The text of the `lake.toml` that would do what was estimated. */
  policy_file: string | null;
  tables: (Report & { table: string; time_column: string | null; age_by?: "written" })[];
}

export interface MaintainReport extends Work {
  tables: (Work & { table: string; error: string | null })[];
}

export interface PlanReport extends Report {
  applied: boolean;
  rows_due: number;
  changes: (Report & { target: string; setting: string; before: string | null; after: string | null })[];
}

export interface DatasetReport extends Report {
  dataset: string;
  error: string | null;
}

export interface SweepReport extends Report {
  run_id: number | null;
  stopped: boolean;
  swept: number;
  errors: number;
  skipped: number;
  datasets: (DatasetReport & Work & { status: string; removed: boolean })[];
}

export interface StatusReport extends Report {
  errors: number;
  datasets: (DatasetReport & { uri: string; rows?: number; rows_due?: number; last_write_at?: string | null })[];
}

export interface ForgetReport extends Report {
  erasure: number | null;
  rows_deleted: number;
}

export interface HistoryReport extends Report {
  versions: (Report & { version: number; time: string; operation: string; rows: number | null })[];
  next: number | null;
}

export interface RepairReport extends Report {
  rows_lost: number;
}

export interface RollbackReport extends Report {
  version: number | null;
  rows: number;
}

/** One line of a watcher's log. */
export interface WatchEvent extends Report {
  event: string;
  message: string;
}
