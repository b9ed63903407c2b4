//! `gatelab role`: the ClusterRole that `--kubeconfig` needs.

use super::exit::Exit;
use crate::model::error::Result;
use crate::model::terminal::print_document;
use crate::model::yaml;
use crate::source;

#[derive(clap::Args)]
pub struct Args {
    /// Also allow reading Secrets, so that a missing or faulty one is found
    #[arg(long)]
    secrets: bool,
}

pub async fn run(args: Args) -> Result<Exit> {
    print_document(yaml::to_string(&source::role(args.secrets))).map(|()| Exit::Success)
}
