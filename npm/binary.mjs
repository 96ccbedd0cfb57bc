// Locates the `stormlab` binary, which an optional dependency provides for each platform.

import { createRequire } from "node:module";

const require = createRequire(import.meta.url);

/** Returns the path of the binary for this platform, or throws an error that explains why there is none. */
export function resolveBinaryPath() {
  const platform = `${process.platform}-${process.arch}`;
  const packageName = `stormlab-${platform}`;
  const packageNames = Object.keys(require("./package.json").optionalDependencies);
  if (!packageNames.includes(packageName)) {
    const platforms = packageNames.map((name) => name.replace("stormlab-", "")).join(", ");
    const advice = process.platform === "win32" ? "On Windows, use WSL." : "Build the command with `cargo install`.";
    throw new Error(`the stormlab package has no binary for ${platform}, only for ${platforms}. ${advice}`);
  }
  try {
    return require.resolve(`${packageName}/stormlab`);
  } catch (cause) {
    const requirement = process.platform === "linux" ? " It requires glibc, so npm skips it on musl (Alpine)." : "";
    const message = `${packageName}, the optional dependency with the stormlab binary, is not installed.`;
    throw new Error(`${message} Install it, without --omit=optional.${requirement}`, { cause });
  }
}
