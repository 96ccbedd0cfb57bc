//! The subcommands. Each module has a `run` function, and any `Options`.

pub mod bench;
pub mod doctor;
pub mod explain;
pub mod init;
pub mod mcp;
pub mod merge;
pub mod replay;
pub mod serve;
pub mod test;
