//! The flags that say which manifests to read, and how.

use std::path::PathBuf;

use crate::error::Result;
use crate::fetch::{Fetcher, Program};
use crate::k8s::Manifests;
use crate::stack::StackRequest;
use crate::{project, source};

#[derive(clap::Args)]
pub struct InputArgs {
    /// Files, folders, kustomizations, or - for standard input
    #[arg(value_name = "MANIFEST")]
    pub manifests: Vec<PathBuf>,
    /// The namespace of objects that name none
    #[arg(long, short, value_name = "NAME", default_value = "default", value_parser = namespace)]
    namespace: String,
    /// Fill a Flux-style variable such as ${KEY}; may be repeated
    #[arg(long = "var", value_name = "KEY=VALUE", value_parser = variable)]
    variables: Vec<(String, String)>,
}

fn namespace(text: &str) -> Result<String, &'static str> {
    let valid = crate::scenario::is_label(text);
    valid.then(|| text.into()).ok_or("a namespace's name has up to 63 lower-case letters, digits and hyphens")
}

fn variable(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|(key, _)| !key.is_empty());
    pair.map(|(key, value)| (key.into(), value.into())).ok_or("expected KEY=VALUE")
}

impl InputArgs {
    pub async fn read(&self, fetcher: &Fetcher) -> Result<Manifests> {
        let variables = self.variables.iter().cloned().collect();
        let options = source::Options { namespace: self.namespace.clone(), variables, offline: fetcher.offline() };
        let kubectl = async || match which::which("kubectl") {
            Ok(own) => Ok(own),
            Err(_) => {
                let kubernetes = project::catalog()?.resolve(&StackRequest::default())?.kubernetes;
                Ok(fetcher.kubernetes_program(Program::Kubectl, &kubernetes).await?.path)
            }
        };
        source::read(&self.manifests, &options, kubectl).await
    }
}
