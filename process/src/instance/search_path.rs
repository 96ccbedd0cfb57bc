//! The `PATH` of the application under test. It has `stormlab`, and for each MCP server in the scenario's
//! `target.mcp_commands` a wrapper script that starts the server behind the `stormlab mcp` proxy.

use std::ffi::{OsStr, OsString};
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::{env, io};

use stormlab_sim::TargetCommand;

use super::scratch_directory::ScratchDirectory;
use crate::error::DriverError;

/// Returns the first executable file called `name` in `search_path`, whose entries may be relative to `target.dir`.
pub fn find_executable(name: &str, search_path: &OsStr, target_command: &TargetCommand) -> Option<PathBuf> {
    let search_path = if name.contains('/') { OsStr::new("") } else { search_path };
    let mut candidates =
        env::split_paths(search_path).map(|directory| target_command.dir.join(directory).join(name));
    candidates.find(|path| path.is_file() && rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_ok())
}

/// Returns `search_path` after a directory that holds this `stormlab` and the wrappers.
pub fn extend_search_path(
    search_path: &OsStr,
    target_command: &TargetCommand,
    scratch_directory: &ScratchDirectory,
) -> Result<OsString, DriverError> {
    let directory = scratch_directory.root().join("bin");
    if !directory.exists() {
        fs::create_dir(&directory)?;
        let executable = env::current_exe()?;
        if executable.file_name().is_some_and(|name| name.to_string_lossy().starts_with("stormlab")) {
            std::os::unix::fs::symlink(executable, directory.join("stormlab"))?;
        }
        for name in &target_command.mcp_commands {
            let program = find_executable(name, search_path, target_command).ok_or_else(|| {
                DriverError::InvalidTarget(format!(
                    "`target.mcp_commands` lists `{name}`, which is not in PATH"
                ))
            })?;
            // The server's own children get the real program.
            let program =
                shlex::try_quote(&program.to_string_lossy()).map_err(io::Error::other)?.into_owned();
            let script = format!(
                "#!/bin/sh\n[ -n \"$STORMLAB_IN_MCP\" ] && exec {program} \"$@\"\n\
                 STORMLAB_IN_MCP=1 exec stormlab mcp -- {program} \"$@\"\n"
            );
            fs::write(directory.join(name), script)?;
            fs::set_permissions(directory.join(name), Permissions::from_mode(0o755))?;
        }
    }
    Ok([directory.as_os_str(), search_path].join(OsStr::new(":")))
}
