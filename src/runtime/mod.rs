//! What runs: the providers of a cluster, its API, the stand-in servers, traffic, and child processes.

pub mod browser;
pub mod child;
pub mod cluster;
pub mod process;
pub mod provider;
pub mod relay;
pub mod stream;
pub mod stubs;
pub mod traffic;
