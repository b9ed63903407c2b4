//! The work of the commands. Each tells a `Recorder` what happens, and never prints.

pub mod bisect;
pub mod bundle;
pub mod check;
pub mod crds;
pub mod diff;
pub mod exec;
pub mod explain;
pub mod forward;
pub mod logs;
pub mod matrix;
pub mod record;
pub mod run;
pub mod serve;
pub mod upgrade;
pub mod versions;
pub mod watch;
