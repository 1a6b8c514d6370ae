//! What surrounds a training run: its settings, its folder, and what the user sees of it (docs/training.md).
//! The loop itself calls the recipe, and so is in lua/train.

pub mod checksums;
pub mod curve;
pub mod folder;
pub mod history;
mod ledger;
pub mod named_files;
pub mod outline;
pub mod progress;
pub mod record;
pub mod reports;
pub mod settings;
pub mod signals;
pub mod trained;
