//! Under default settings nerv gives the right result or an error that names the cause, and it loses no file.

#[path = "../common/mod.rs"]
mod common;
mod language_models;
mod limits;
mod matching;
mod maths;
mod models;
mod onnx;
mod outputs;
mod project;
mod pytorch;
mod stopping;
mod text;
