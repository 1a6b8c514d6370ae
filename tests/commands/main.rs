//! The command, the examples and the manual, as a user meets them.

mod command;
#[path = "../common/mod.rs"]
mod common;
mod completions;
mod examples;
mod inspect;
mod manual;
mod mistakes;
mod mnist;
mod new;
mod nnet1;
mod reference;
mod repl;
mod speech;
mod word_lm;
