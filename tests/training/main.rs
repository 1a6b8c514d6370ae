//! `nerv train` and `nerv eval`, as users call them (docs/training.md, docs/clusters.md).

mod batch_norm;
#[path = "../common/mod.rs"]
mod common;
mod compare;
mod controls;
mod faults;
mod options;
mod ranks;
mod reports;
mod resuming;
mod sampled;
mod schedules;
mod trainers_2016;
mod transcripts;
mod utterances;
mod workspace;
