//! The servers that stand in for users' backends.

pub mod echo;
