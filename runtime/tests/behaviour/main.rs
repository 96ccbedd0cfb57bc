//! Tests the runtime through a small fake of its ports (I/O interfaces).

mod budget;
mod compile;
mod effects;
mod fake;
mod flow;
mod memory;
