//! Code that the integration tests share.

pub mod agents;
pub mod application;
pub mod command;
pub mod database;
pub mod defects;
pub mod example;
pub mod packages;
pub mod server;
