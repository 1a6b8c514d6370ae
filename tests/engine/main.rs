//! The kernels and the compiler, each against its plain twin.

#[path = "../common/mod.rs"]
mod common;
mod kernels;
mod launches;
mod random_networks;
mod streams;
