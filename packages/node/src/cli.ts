#!/usr/bin/env node
// What `npx lake` runs.

import { spawn } from "node:child_process";

import { binary } from "./program";

function fail(error: Error): never {
  console.error(`error: ${error.message}`);
  process.exit(2);
}

try {
  const child = spawn(binary(), process.argv.slice(2), { stdio: "inherit" });
  for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"] as const) process.on(signal, () => child.kill(signal));
  child.on("error", fail);
  child.on("exit", (code) => process.exit(code ?? 1));
} catch (error) {
  fail(error as Error);
}
