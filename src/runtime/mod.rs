//! Runs compiled programs, for a Network and for a single layer (docs/networks.md).

mod alarm;
mod chunk;
mod clocks;
mod controls;
mod direct;
mod dropped;
mod explain;
mod inspect;
mod lower;
mod plan;
mod ports;
mod record;
mod report;
mod sampled;
pub mod sequences;
mod stack;
mod statistics;
mod storage;
mod stream;
mod whole;

pub use direct::{Direct, DirectCall};
pub use plan::Plan;
pub use ports::{Port, PortShape, Steps};
pub use record::Call;
pub use statistics::Normalising;
pub use stream::Stream;
