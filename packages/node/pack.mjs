// node pack.mjs OUT [BINARY]: packs lance-lake into the directory OUT. With a BINARY, it also packs this platform's package.

import { execSync } from "node:child_process";
import { chmodSync, cpSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join, resolve } from "node:path";
import { fileURLToPath } from "node:url";

const PLATFORMS = ["linux-x64", "linux-arm64", "darwin-arm64", "win32-x64"];
const here = dirname(fileURLToPath(import.meta.url));
const [out, binary] = process.argv.slice(2).map((path) => resolve(path));
const own = JSON.parse(readFileSync(join(here, "package.json"), "utf8"));

/** `fill` writes the package's other files. */
function pack(manifest, fill) {
  const directory = mkdtempSync(join(tmpdir(), "lance-lake-"));
  try {
    fill(directory);
    cpSync(join(here, "../../LICENSE"), join(directory, "LICENSE"));
    writeFileSync(join(directory, "package.json"), JSON.stringify(manifest, null, 2));
    execSync("npm pack --silent", { cwd: directory, env: { ...process.env, npm_config_pack_destination: out } });
  } finally {
    rmSync(directory, { recursive: true });
  }
}

mkdirSync(out, { recursive: true });
execSync("npm run --silent build", { cwd: here, stdio: "inherit" });
// They are added only here, so that installing this folder's tools asks no registry for them.
const optionalDependencies = Object.fromEntries(PLATFORMS.map((name) => [`@lance-lake/${name}`, own.version]));
pack({ ...own, scripts: undefined, devDependencies: undefined, optionalDependencies }, (directory) => {
  cpSync(join(here, "dist"), join(directory, "dist"), { recursive: true });
});

if (binary) {
  const { platform, arch } = process;
  const { version, license } = own;
  const libc = platform === "linux" ? ["glibc"] : undefined;
  pack({ name: `@lance-lake/${platform}-${arch}`, version, license, os: [platform], cpu: [arch], libc }, (directory) => {
    const copy = join(directory, platform === "win32" ? "lake.exe" : "lake");
    cpSync(binary, copy, { dereference: true });
    chmodSync(copy, 0o755);
  });
}
