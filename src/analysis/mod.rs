//! What manifests ask for, and what a snapshot of a sandbox says about them. Nothing here talks to a cluster, a network
//! or a child process, so all of it can be tested from recorded snapshots.

pub mod case;
pub mod envoy_gateway;
pub mod ingress;
pub mod prepare;
pub mod probes;
pub mod routing;
pub mod serving;
pub mod snapshot;
