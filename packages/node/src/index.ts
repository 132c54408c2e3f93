// Retention and maintenance for Lance and LanceDB tables. Each function runs the `lake` program, and gives the report that
// it prints with `--json`.

export { apply, estimate, forget, history, maintain, plan, repair, rollback, status, sweep, verify } from "./commands";
export type { Confirmable, Duration, EstimateOptions, SweepOptions, Value } from "./commands";
export { LakeError, NeedsConfirmation, UsageError } from "./errors";
export type * from "./reports";
export type { CatalogOptions, Handle, Source, StoreOptions } from "./sources";
export { Watcher, watch } from "./watch";
export type { WatchOptions } from "./watch";
