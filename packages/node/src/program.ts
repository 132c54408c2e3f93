// Runs the `lake` program, and turns its output into a report or an error.

import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process";
import { createInterface } from "node:readline";

import { LakeError, NeedsConfirmation, UsageError } from "./errors";
import type { Report } from "./reports";

export type Variables = Record<string, string>;
export type Flags = Record<string, string | number | boolean | Date | undefined>;

const LAST_LINES = 10;

/** `LAKE_BIN`, or else the program that was installed with this package. */
export function binary(): string {
  const name = `@lance-lake/${process.platform}-${process.arch}`;
  try {
    return process.env.LAKE_BIN || require.resolve(`${name}/${process.platform === "win32" ? "lake.exe" : "lake"}`);
  } catch {
    throw new UsageError(`the lake program is not installed; install ${name}, or set LAKE_BIN to its path`);
  }
}

/** `dryRun: true` gives `--dry-run`. A value follows an `=`, so that it cannot be taken for a flag. */
export function flags(options: Flags): string[] {
  return Object.entries(options).flatMap(([name, value]) => {
    const flag = `--${name.replace(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`)}`;
    if (value === undefined || value === null || value === false) return [];
    return value === true ? flag : `${flag}=${value instanceof Date ? value.toISOString() : value}`;
  });
}

function reportOf(output: string, code: number | null, lastLines: string[]): Report {
  let report: Report;
  try {
    report = JSON.parse(output) as Report;
  } catch {
    throw new LakeError(`lake ended with code ${code} and no report: ${lastLines.join(" ")}`);
  }
  if (code === 0) return report;
  if (report.needs_confirmation && "error" in report) {
    const { plan, ...rest } = report;
    const message = "this needs confirmation, and nothing was changed; check the report, then pass yes: true";
    throw new NeedsConfirmation(message, { ...(plan as Report | undefined), ...rest });
  }
  const errors = lastLines.filter((line) => line.startsWith("error: ")).map((line) => line.slice("error: ".length));
  const message = [report.error || errors.join(" "), report.hint].filter(Boolean).join("; ");
  throw new (code === 2 ? UsageError : LakeError)(message, report);
}

export interface Running {
  child: ChildProcessWithoutNullStreams;
  result: Promise<Report>;
}

/** `onLine` gets each line of standard error. */
export function start(words: string[], variables: Variables, onLine?: (line: string) => void): Running {
  // An application may survive a Ctrl-C, and its watcher must then too.
  const detached = words.includes("--watch");
  const child = spawn(binary(), ["--json", ...words], { env: { ...process.env, ...variables }, detached, windowsHide: true });
  const output: Buffer[] = [];
  let lastLines: string[] = [];
  child.stdout.on("data", (chunk: Buffer) => output.push(chunk));
  // It has refused its arguments or ended, and its report says why.
  child.stdin.on("error", () => undefined);
  createInterface({ input: child.stderr }).on("line", (line) => {
    lastLines = [...lastLines, line].slice(-LAST_LINES);
    onLine?.(line);
  });
  const ended = new Promise<number | null>((resolve, reject) => {
    child.on("error", (error) => reject(new UsageError(`the lake program could not be started: ${error.message}`)));
    child.on("close", resolve);
  });
  return { child, result: ended.then((code) => reportOf(Buffer.concat(output).toString(), code, lastLines)) };
}

/** With no `input`, the pipe stays open until the end, so that `--stop-when-stdin-closes` can use it. */
export async function run<T extends Report>(words: string[], variables: Variables, input?: string): Promise<T> {
  const { child, result } = start(words, variables);
  if (input !== undefined) child.stdin.end(input);
  return (await result) as T;
}
