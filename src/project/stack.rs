//! The catalog as the user has it, and the stack that a request comes to.

use std::path::{Path, PathBuf};

use etcetera::BaseStrategy;
use serde_json::{Value, json};

use crate::error::{Context, Result};
use crate::k8s::Object;
use crate::stack::{Bundle, Catalog, Stack, StackRequest};
use crate::{fetch, yaml};

/// The file that holds the releases which the user added.
pub fn overlay_path() -> Result<PathBuf> {
    if let Some(path) = std::env::var_os("GATELAB_CATALOG").filter(|path| !path.is_empty()) {
        return Ok(path.into());
    }
    let folders = etcetera::choose_base_strategy().or_environment("set GATELAB_CATALOG")?;
    Ok(folders.config_dir().join("gatelab/catalog.yaml"))
}

/// A catalog file by itself. One that does not exist is empty.
pub fn read_catalog(path: &Path) -> Result<Catalog> {
    if path.exists() { Catalog::parse(&path.display().to_string(), &yaml::read(path)?) } else { Ok(Catalog::empty()) }
}

/// The built-in catalog with the user's overlay.
pub fn catalog() -> Result<Catalog> {
    let mut catalog = Catalog::built_in()?;
    catalog.merge(read_catalog(&overlay_path()?)?);
    Ok(catalog)
}

/// Resolves a request, and reads the files that it names.
pub fn resolve(catalog: &Catalog, request: &StackRequest) -> Result<Stack> {
    let mut stack = catalog.resolve(request)?;
    if let Bundle::File(path) = &mut stack.gateway_api.source {
        fetch::read_bundle(path)?;
        // A sandbox that stays is used from other folders.
        *path = path.canonicalize().or_input(format!("cannot read {}", path.display()))?;
    }
    stack.controller_config = request.controller_config.as_deref().map(controller_config).transpose()?;
    Ok(stack)
}

fn controller_config(path: &Path) -> Result<Value> {
    let documents = yaml::documents(&path.display().to_string(), &yaml::read(path)?)?;
    match documents.as_slice() {
        [] => Ok(json!({})),
        [document] if document.value.is_object() && matches!(document.value.kind(), "" | "EnvoyGateway") => {
            Ok(document.value.clone())
        }
        [document] => Err(document
            .error("kind", "expected the controller's settings, a document of kind EnvoyGateway")
            .help("in a cluster, it is the text under `envoy-gateway.yaml` in the ConfigMap envoy-gateway-config")),
        [_, second, ..] => Err(second.error("", "expected one EnvoyGateway document, but here is a second")),
    }
}
