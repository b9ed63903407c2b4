//! Compares what a cluster did with what a step expects. An empty list of mismatches is a pass.

mod conditions;
mod expect;
mod split;
mod stored;

pub use conditions::{Conditions, Parent};
pub use expect::{Expect, MirrorCheck};
pub use split::Split;
pub use stored::Shape;
