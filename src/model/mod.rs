//! The types and rules that every other module shares: Kubernetes objects, stacks, findings, the result tree, and what
//! may be read or shown.

pub mod backend;
pub mod credentials;
pub mod error;
pub mod finding;
pub mod inert;
pub mod k8s;
pub mod listing;
pub mod mapping;
pub mod message;
pub mod outcome;
pub mod pair;
pub mod paths;
pub mod pki;
pub mod private;
pub mod secrets;
pub mod shell;
pub mod signing;
pub mod spelling;
pub mod stack;
pub mod terminal;
pub mod yaml;
