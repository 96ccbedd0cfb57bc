// Packs the npm package `stormlab`, and one optional dependency `stormlab-PLATFORM` for each given binary.
//
// The manifest is that of the probe (the instrumentation library), extended with this directory's. They are separate
// because the binary embeds the probe's manifest: with `exports` there, `locate.cjs` would resolve "stormlab" to the
// embedded probe even where the package is installed.

import { execFileSync } from "node:child_process";
import { chmodSync, cpSync, mkdirSync, mkdtempDisposableSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

import probeManifest from "../process/probes/node/package.json" with { type: "json" };
import extensionManifest from "./package.json" with { type: "json" };

const REPOSITORY = join(import.meta.dirname, "..");
const LICENSES = ["LICENSE-APACHE", "LICENSE-MIT"];
const USAGE = "usage: node npm/pack.mjs OUTPUT_DIRECTORY {linux,darwin}-{x64,arm64}=BINARY...";

/**
 * Creates a package directory under `parent`, with its manifest and the licenses, and returns its path.
 * @param {string} parent
 * @param {{name: string, [field: string]: unknown}} manifest
 */
function createPackage(parent, manifest) {
  const directory = join(parent, manifest.name);
  mkdirSync(directory);
  writeFileSync(join(directory, "package.json"), `${JSON.stringify(manifest, null, 2)}\n`);
  copyFiles(REPOSITORY, LICENSES, directory);
  return directory;
}

/**
 * @param {string} source
 * @param {string[]} names
 * @param {string} destination
 */
function copyFiles(source, names, destination) {
  for (const name of names) cpSync(join(source, name), join(destination, name), { recursive: true, dereference: true });
}

/** @param {string} argument */
function parseBinaryArgument(argument) {
  const [, os, cpu, path] = argument.match(/^(linux|darwin)-(x64|arm64)=(.+)$/) ?? exitWithUsage();
  return { name: `stormlab-${os}-${cpu}`, os, cpu, path };
}

/** @returns {never} */
function exitWithUsage() {
  console.error(USAGE);
  process.exit(2);
}

const [outputDirectory, ...binaryArguments] = process.argv.slice(2);
if (binaryArguments.length === 0) exitWithUsage();
const binaries = binaryArguments.map(parseBinaryArgument);
const { version, license } = probeManifest;
using staging = mkdtempDisposableSync(join(tmpdir(), "stormlab-pack-"));

const binaryPackages = binaries.map(({ name, os, cpu, path }) => {
  const directory = createPackage(staging.path, {
    name,
    version,
    description: `The stormlab binary for ${os}-${cpu}`,
    license,
    os: [os],
    cpu: [cpu],
    libc: os === "linux" ? ["glibc"] : undefined,
    // Yarn would otherwise keep the binary in a zip archive, from which it cannot be executed.
    preferUnplugged: true,
  });
  cpSync(path, join(directory, "stormlab"), { dereference: true });
  chmodSync(join(directory, "stormlab"), 0o755);
  return directory;
});

const mainPackage = createPackage(staging.path, {
  ...probeManifest,
  ...extensionManifest,
  files: [...probeManifest.files, ...extensionManifest.files],
  scripts: undefined,
  optionalDependencies: Object.fromEntries(binaries.map(({ name }) => [name, version])),
});
const probeFiles = probeManifest.files.filter((name) => !name.startsWith("LICENSE"));
copyFiles(join(REPOSITORY, "process/probes/node"), probeFiles, mainPackage);
copyFiles(import.meta.dirname, extensionManifest.files, mainPackage);

mkdirSync(outputDirectory, { recursive: true });
const packArguments = ["pack", "--loglevel=error", "--pack-destination", outputDirectory, mainPackage, ...binaryPackages];
execFileSync("npm", packArguments, { stdio: "inherit" });
