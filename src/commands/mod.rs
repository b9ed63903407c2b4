//! The work of the commands. Each tells a `Recorder` what happens, and never prints.

pub mod bisect;
pub mod check;
pub mod crds;
pub mod diff;
pub mod explain;
pub mod forward;
pub mod matrix;
pub mod record;
pub mod redeploy;
pub mod run;
pub mod upgrade;
pub mod versions;
