//! Compares what a cluster did with what a step expects. An empty list of mismatches is a pass.

mod conditions;
mod reply;
mod sample;
mod stored;

pub use conditions::{Conditions, Parent};
pub use reply::{Expect, MirrorCheck};
pub use sample::Split;
pub use stored::Shape;
