//! Tools over the Model Context Protocol: a proxy in front of a real server, and a server that Stormlab runs itself.
//! Both report calls to the simulator in the protocol of Stormlab's instrumentation library, and both support MCP
//! revisions 2025-11-25 and 2026-07-28.

mod messages;
mod proxied_call;
mod proxy;
mod server;

pub use proxy::run_mcp_proxy;
pub use server::McpServer;
