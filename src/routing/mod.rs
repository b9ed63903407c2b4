//! Gateway API's rules for which route takes a request.

pub mod matches;
mod pattern;
pub mod topology;
