// Runs `lake maintain --watch` for the life of an application.

import type { Socket } from "node:net";

import type { Duration } from "./commands";
import { type Running, flags, start } from "./program";
import type { MaintainReport, WatchEvent } from "./reports";
import { type Source, type StoreOptions, locate, variablesOf } from "./sources";

export interface WatchOptions extends StoreOptions {
  grace?: Duration;
  /** The address and port at which to serve `/healthz` and `/metrics`. */
  listen?: string;
  /** Gets each line of the watcher's log. */
  onEvent?: (event: WatchEvent) => void;
}

function eventOf(line: string): WatchEvent {
  try {
    if (line.startsWith("{")) return JSON.parse(line) as WatchEvent;
  } catch {
    // It is text after all.
  }
  return { event: "log", message: line };
}

/** A running watcher. It keeps no process alive, and stops when its process ends, even by a kill. */
export class Watcher {
  readonly #running: Running;
  /** Settles once the program has ended, in whatever way. */
  readonly #ended: Promise<void>;
  /** Those who wait for a line that answers them, in the order in which they asked. */
  readonly #waiting: (() => void)[] = [];
  #isRunning = true;
  #waits = 0;
  #openPauses = 0;
  #pause: Promise<void> = Promise.resolve();

  private constructor(uri: string, { onEvent, storageOptions, ...options }: WatchOptions) {
    const words = ["maintain", "--watch", "--stop-when-stdin-closes", ...flags(options), "--", uri];
    this.#running = start(words, variablesOf({ storageOptions }), (line) => {
      if (line === "Paused" || line.startsWith("Watching ")) this.#waiting.shift()?.();
      else onEvent?.(eventOf(line));
    });
    const end = () => void (this.#isRunning = false);
    this.#ended = this.#running.result.then(end, end);
  }

  /** @internal */
  static async start(uri: string, options: WatchOptions): Promise<Watcher> {
    const watcher = new Watcher(uri, options);
    await watcher.#answer();
    if (!watcher.isRunning) await watcher.#running.result;
    return watcher;
  }

  get pid(): number | undefined {
    return this.#running.child.pid;
  }

  get isRunning(): boolean {
    return this.#isRunning;
  }

  /** Keeps Node's event loop alive only while somebody waits for the program. */
  async #keepingAlive<T>(wait: Promise<T>): Promise<T> {
    const { child } = this.#running;
    const handles = [child, ...([child.stdin, child.stdout, child.stderr] as Socket[])];
    this.#waits += 1;
    handles.forEach((handle) => handle.ref());
    try {
      return await wait;
    } finally {
      this.#waits -= 1;
      if (this.#waits === 0) handles.forEach((handle) => handle.unref());
    }
  }

  #answer(): Promise<void> {
    return this.#keepingAlive(Promise.race([new Promise<void>((resolve) => this.#waiting.push(resolve)), this.#ended]));
  }

  #send(line: string): void {
    const { stdin } = this.#running.child;
    if (stdin.writable) stdin.write(`${line}\n`);
  }

  /**
   * Calls `work` once lake has stopped committing and deleting, and lets lake go on when that has ended.
   *
   * Calls may nest and overlap: lake goes on when the last one ends. If the watcher has stopped, `work` just runs.
   */
  async paused<T>(work: () => T | Promise<T>): Promise<T> {
    this.#openPauses += 1;
    try {
      if (this.#openPauses === 1) {
        this.#send("pause");
        this.#pause = this.#answer();
      }
      await this.#pause;
      return await work();
    } finally {
      this.#openPauses -= 1;
      if (this.#openPauses === 0) this.#send("resume");
    }
  }

  /** Stops the watcher, and gives the sum of its work. */
  async stop(): Promise<MaintainReport> {
    this.#running.child.stdin.end();
    return (await this.#keepingAlive(this.#running.result)) as MaintainReport;
  }
}

/** Keeps the tables compact until it is stopped, and deletes no row. A directory that does not exist yet is waited for. */
export async function watch(source: Source, options: WatchOptions = {}): Promise<Watcher> {
  return Watcher.start(locate(source, options), options);
}
