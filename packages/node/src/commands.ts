// One function for each command. A target is a source, or the name `ENV` or `ENV/NAME`; so a relative path starts with `./`.

import { resolve } from "node:path";

import { LakeError, UsageError } from "./errors";
import { flags, run } from "./program";
import type * as reports from "./reports";
import { type CatalogOptions, type Source, type StoreOptions, locate, scopesOf, variablesOf } from "./sources";

/** Text such as "7d". */
export type Duration = string;

export interface Confirmable {
  /** Says what would be done, and changes nothing. */
  dryRun?: boolean;
  /** Agrees to what would otherwise be a `NeedsConfirmation`. */
  yes?: boolean;
}

/** Every option becomes a flag, so that lake refuses one that is misspelt. */
function wordsOf(options: CatalogOptions): string[] {
  return flags({ ...options, storageOptions: undefined, catalog: undefined });
}

async function onSource<T extends reports.Report>(command: string, source: Source, options: CatalogOptions): Promise<T> {
  return run([command, ...wordsOf(options), "--", locate(source, options)], variablesOf(options));
}

export interface EstimateOptions extends StoreOptions {
  keep?: Duration | number;
  timeColumn?: string;
  timeUnit?: "s" | "ms" | "us" | "ns";
  ageBy?: "written";
  grace?: Duration;
}

/** Says where the bytes are, and what lake would leave of them. It needs no catalog, and writes nothing. */
export function estimate(source: Source, options: EstimateOptions = {}): Promise<reports.EstimateReport> {
  return onSource("estimate", source, options);
}

/** Compacts the tables and removes their old versions, once. It needs no catalog, and deletes no row. */
export function maintain(
  source: Source,
  options: StoreOptions & Confirmable & { grace?: Duration } = {},
): Promise<reports.MaintainReport> {
  return onSource("maintain", source, options);
}

/** Says what applying a policy file would change. With `check`, any change is a `LakeError`. */
export function plan(file = "lake.toml", options: CatalogOptions & { check?: boolean } = {}): Promise<reports.PlanReport> {
  return onSource("plan", resolve(file), options);
}

/** Makes all the changes of a policy file, or none. */
export function apply(
  file = "lake.toml",
  options: CatalogOptions & { yes?: boolean; maxRowsDue?: number } = {},
): Promise<reports.PlanReport> {
  return onSource("apply", resolve(file), options);
}

/** Runs each command even if a dataset of an earlier one has failed, and then rejects with the joined report. */
async function runEach<T extends reports.SweepReport | reports.StatusReport>(
  commands: string[][],
  options: CatalogOptions,
  join: (all: T[]) => T,
): Promise<T> {
  const all: T[] = [];
  let failure: LakeError | undefined;
  for (const words of commands) {
    const report = await run<T>(words, variablesOf(options)).catch((error: unknown) => {
      if (!(error instanceof LakeError && "datasets" in error.report)) throw error;
      failure = error;
      return error.report as T;
    });
    all.push(report);
    if (report.stopped) break;
  }
  const joined = join(all);
  const failed = joined.datasets.filter((dataset) => dataset.error);
  if (failed[0]) {
    const first = `${failed[0].dataset}: ${failed[0].error}`;
    throw new LakeError(`${failed.length} of ${joined.datasets.length} datasets failed, such as ${first}`, joined);
  }
  if (failure) throw new LakeError(failure.message, joined);
  return joined;
}

function sum<T>(all: T[], count: (one: T) => number): number {
  return all.reduce((total, one) => total + count(one), 0);
}

export interface SweepOptions extends CatalogOptions {
  dryRun?: boolean;
  grace?: Duration;
  /** The time that ages are counted from. Giving it releases the brake. */
  now?: Date | string;
  jobs?: number;
}

/** Expires, compacts, indexes, tiers and cleans up the target's datasets, or all. One that fails is a `LakeError`. */
export async function sweep(target?: Source, options: SweepOptions = {}): Promise<reports.SweepReport> {
  const words = ["sweep", "--stop-when-stdin-closes", ...wordsOf(options)];
  const scoped = (name: string) => [...words, ...flags(name.includes("/") ? { dataset: name } : { env: name })];
  const commands = target === undefined ? [words] : (await scopesOf(target, options)).map(scoped);
  return runEach<reports.SweepReport>(commands, options, (all) => ({
    ...(all[0] as reports.SweepReport),
    stopped: all.some((one) => one.stopped),
    swept: sum(all, (one) => one.swept),
    errors: sum(all, (one) => one.errors),
    skipped: sum(all, (one) => one.skipped),
    datasets: all.flatMap((one) => one.datasets),
  }));
}

/** Each dataset's policy, size, and what is due. A table or a cold tier that cannot be read is a `LakeError`. */
export async function status(target?: Source, options: CatalogOptions = {}): Promise<reports.StatusReport> {
  const words = ["status", ...wordsOf(options)];
  const commands = target === undefined ? [words] : (await scopesOf(target, options)).map((name) => [...words, "--", name]);
  return runEach<reports.StatusReport>(commands, options, (all) => ({
    errors: sum(all, (one) => one.errors),
    datasets: all.flatMap((one) => one.datasets),
  }));
}

export type Value = string | number | bigint;

/**
 * Deletes the rows that have one of the values in a column, and opens a request to erase them from every file.
 *
 * `column` may be several. An empty list stands for the policy file's `subject_columns`.
 */
export async function forget(
  target: Source,
  column: string | string[],
  values: Value | Iterable<Value>,
  options: CatalogOptions & Confirmable & { within?: Duration | number; reference?: string } = {},
): Promise<reports.ForgetReport> {
  const given = typeof values === "object" && values !== null ? [...values] : [values];
  // A larger number has been rounded, and may be another person's.
  if (!given.every((value) => typeof value === "string" || typeof value === "bigint" || Number.isSafeInteger(value))) {
    throw new UsageError("a value must be text, a bigint, or an integer that a number holds exactly");
  }
  const [name, ...others] = await scopesOf(target, options);
  if (name === undefined || others.length > 0) {
    throw new UsageError(`an erasure covers one environment or one dataset; give one of: ${[name, ...others].join(", ")}`);
  }
  const columns = [column].flat().map((one) => `--column=${one}`);
  const words = ["forget", ...columns, ...wordsOf(options), "--values-from=-", "--values-json", "--", name];
  return run(words, variablesOf(options), JSON.stringify(given.map(String)));
}

/** Checks every version's files, and writes nothing. Any problem is a `LakeError`, whose report lists them. */
export function verify(
  target: Source,
  options: CatalogOptions & { deep?: boolean; overdueAfter?: Duration } = {},
): Promise<reports.Report> {
  return onSource("verify", target, options);
}

/** Mends damaged tables. If that loses anything, it takes `yes` or `maxRowsLost`. */
export function repair(
  target: Source,
  options: CatalogOptions & Confirmable & { deep?: boolean; maxRowsLost?: number } = {},
): Promise<reports.RepairReport> {
  return onSource("repair", target, options);
}

/** One page of a table's versions, newest first. The report's `next` is the `before` of the next page. */
export function history(
  target: Source,
  { fold = true, ...options }: CatalogOptions & { limit?: number; before?: number; fold?: boolean } = {},
): Promise<reports.HistoryReport> {
  return onSource("history", target, Object.assign(options, { noFold: !fold }));
}

/** Gives a table the rows of a version, a tag or a time again. */
export function rollback(
  target: Source,
  to: number | string | Date,
  options: CatalogOptions & Confirmable = {},
): Promise<reports.RollbackReport> {
  return onSource("rollback", target, Object.assign({ to }, options));
}
