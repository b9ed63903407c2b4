//! What stands in for the node where there are no Linux namespaces: only `--no-controller` works there.

use std::ffi::OsString;
use std::io;
use std::path::Path;

use super::folder::{Folder, Spec};
use super::protocol::{Channel, NodeRequest};
use crate::model::error::{Error, Result};

fn needs_linux() -> Error {
    Error::environment("the local provider needs Linux to run the controller and Envoy")
        .help("start Docker and use --provider kind, or pass --no-controller")
}

pub fn supported() -> Result<()> {
    Err(needs_linux())
}

pub use supported as enter_namespaces;
pub use supported as become_init;

pub fn enter_jail(_root: &Path, _program: &Path, _arguments: &[OsString]) -> Result<()> {
    Err(needs_linux())
}

pub async fn raise_network() -> Result<()> {
    Err(needs_linux())
}

/// There is no parent-death signal here, so a supervisor that is killed outright leaves its children running.
pub fn end_with_parent(_command: &mut tokio::process::Command) {}

pub enum Node {}

impl Node {
    pub async fn start(
        _folder: &Folder,
        _spec: &Spec,
        _cluster: crate::runtime::cluster::Cluster,
        _api_port: u16,
    ) -> Result<Self> {
        Err(needs_linux())
    }

    pub async fn answer(&self, _request: NodeRequest, _channel: Channel) -> io::Result<()> {
        match *self {}
    }
}
