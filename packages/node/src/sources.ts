// Finds where a path, a connection or a table is, how to reach it, and which datasets are there.

import { realpathSync } from "node:fs";
import { homedir } from "node:os";
import { isAbsolute, join, resolve, sep } from "node:path";
import { fileURLToPath } from "node:url";

import { UsageError } from "./errors";
import { type Variables, run } from "./program";

/** A connection or a table of `@lancedb/lancedb`, or a connection of `vectordb`. */
export type Handle = { display(): string } | { uri: string };
/** A path, a URI, or a handle. */
export type Source = string | URL | Handle;

export interface StoreOptions {
  /** Lance's storage options. A handle in a bucket needs them, since it does not reveal all of its own. */
  storageOptions?: Record<string, string>;
}

export interface CatalogOptions extends StoreOptions {
  /** In place of `LAKE_CATALOG_URL`. */
  catalog?: string;
}

function isLocal(uri: string): boolean {
  return !/^[a-z][a-z0-9+-]*:\/\//i.test(uri) || uri.startsWith("file:");
}

/** Secrets reach lake as variables, since other users can read a command line. */
export function variablesOf({ storageOptions, catalog }: CatalogOptions): Variables {
  return {
    ...(catalog !== undefined && { LAKE_CATALOG_URL: catalog }),
    ...(storageOptions !== undefined && { LAKE_STORAGE_OPTIONS: JSON.stringify(storageOptions) }),
  };
}

function uriOf(handle: Handle, options: StoreOptions): string {
  const description = typeof handle === "object" && handle && "display" in handle ? handle.display() : "";
  const described = /^(?:(?:Native|Listing)Database\(|NativeTable\(.*?, )uri=(.*), read_consistency/s.exec(description);
  const own = (handle as { uri?: unknown } | null)?.uri;
  const uri = described?.[1] ?? (typeof own === "string" ? own : undefined);
  if (uri === undefined || uri.startsWith("db://")) {
    throw new UsageError("give a path, a URI, or a lancedb connection or table that is on a disk or in a bucket");
  }
  // Some releases end a table's URI in an empty query.
  if (isLocal(uri)) return uri.startsWith("file:") ? uri.replace(/\?$/, "") : uri;
  if (options.storageOptions === undefined) {
    throw new UsageError(
      "a lancedb object does not reveal its store; pass the storageOptions that it was opened with, or {} if there were none",
    );
  }
  if (uri.startsWith("s3+ddb://") && !uri.includes("?ddbTableName=")) {
    throw new UsageError("a connection does not reveal its DynamoDB table; give s3+ddb://BUCKET/PATH?ddbTableName=NAME as text");
  }
  if (!/^[\w/.=+!'()$&,;:@?-]*$/.test(uri)) {
    throw new UsageError("releases of lancedb store a path with special characters under different keys; give the URI as text");
  }
  return uri.replace(/\?$/, "");
}

/** The path or the URI. Only text can come back as a relative path, which may also be a dataset's name. */
export function locate(source: Source, options: StoreOptions): string {
  const uri = typeof source === "string" ? source : source instanceof URL ? source.href : uriOf(source, options);
  if (/^[^/]*\/\/[^/]*@/.test(uri) && !isLocal(uri)) {
    throw new UsageError("a URI must not have credentials; give them in storageOptions");
  }
  return typeof source === "string" || uri.includes("://") || uri.startsWith("~") ? uri : resolve(uri);
}

/** The same text for every spelling of a location. It ends in a separator, so a directory's is a prefix. */
function placeOf(uri: string): string {
  if (!isLocal(uri)) return decodeURI(uri.replace("+ddb://", "://").replace(/\?.*/, "")).replace(/\/*$/, "/");
  const path = uri.startsWith("file:") ? fileURLToPath(uri) : uri.replace(/^~(?=\/|$)/, homedir());
  try {
    return join(realpathSync(path), sep);
  } catch {
    return join(resolve(path), sep);
  }
}

/** The names of the environments and datasets that `target` stands for. */
export async function scopesOf(target: Source, options: CatalogOptions): Promise<string[]> {
  if (typeof target === "string" && !isAbsolute(target) && !/^\.\.?\/|:\/\//.test(target)) return [target];
  const uri = locate(target, options);
  const { datasets } = await run<{ datasets: { dataset: string; uri: string }[] }>(["dataset", "list"], variablesOf(options));
  const place = placeOf(uri);
  const there = new Set(datasets.filter((one) => placeOf(one.uri).startsWith(place)));
  if (there.size === 0) throw new UsageError(`no dataset is registered at ${uri}; apply a policy file that covers it`);
  for (const one of there) {
    // lake commits as the catalog says, and a commit that bypasses the writers' DynamoDB table can be overwritten.
    if (uri.startsWith("s3+ddb://") && uri.split("?")[1] !== one.uri.split("?")[1]) {
      throw new UsageError(`${one.dataset} is registered as ${one.uri}, which does not commit as ${uri} does`);
    }
    if (placeOf(one.uri) === place) return [one.dataset];
  }
  const environmentOf = (one: { dataset: string }) => one.dataset.split("/")[0] as string;
  const partly = new Set(datasets.filter((one) => !there.has(one)).map(environmentOf));
  return [...new Set([...there].map((one) => (partly.has(environmentOf(one)) ? one.dataset : environmentOf(one))))];
}
