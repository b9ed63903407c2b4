//! The commands for a sandbox that stays.

pub mod down;
pub mod forward;
pub mod kubeconfig;
pub mod logs;
pub mod status;
pub mod up;

use super::flags::SourceArgs;
use crate::fetch::Fetcher;
use crate::model::error::Result;
use crate::project::config::Config;

/// These commands download nothing, so no setting can get in their way.
fn fetcher() -> Result<Fetcher> {
    SourceArgs { offline: Some(true), ..SourceArgs::default() }.fetcher(&Config::default())
}
