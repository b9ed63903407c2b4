//! The tests of the real binary. They are one program, so that they are compiled and linked once.
//!
//! A test that needs a cluster begins with `common::cluster()`. One that is marked `#[ignore]` is too slow for every
//! change, and runs with `./dev test --full`.

mod bisect;
mod bundle;
mod check;
mod check_mutations;
mod common;
mod crds;
mod diff;
mod edit_loop;
mod exec;
mod explain;
mod false_alarms;
mod faults;
mod ingress;
mod kind;
mod layers;
mod live;
mod local;
mod matrix;
mod mutations;
mod output;
mod package;
mod releases;
mod report;
mod routing;
mod scenarios;
mod serve;
mod sources;
mod staleness;
mod suites;
mod terraform;
mod trust;
mod upgrade;
mod verdicts;
