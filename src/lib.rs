//! nerv trains neural networks from Lua recipes. docs/architecture.md says how the parts fit.

// These macros panic when they cannot write. `say!` does not.
#![deny(clippy::print_stderr, clippy::print_stdout, clippy::dbg_macro)]

pub mod audio;
pub mod compile;
pub mod data;
pub mod decoding;
pub mod device;
pub mod dist;
pub mod export;
pub mod formats;
pub mod graph;
pub mod host;
pub mod layers;
pub mod matrix;
pub mod memory;
pub mod optim;
pub mod random;
pub mod run;
pub mod runtime;
pub mod scoring;
pub mod speech;
pub mod stderr;
