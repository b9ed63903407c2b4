//! The catalog as the user has it, and the stack that a request comes to.

use std::path::{Path, PathBuf};

use etcetera::BaseStrategy;
use serde_json::{Value, json};

use crate::analysis::envoy_gateway::adapt::SandboxSettings;
use crate::analysis::envoy_gateway::config;
use crate::fetch::{self, Fetcher};
use crate::model::error::{Context, Error, Result};
use crate::model::k8s::Object;
use crate::model::stack::{Bundle, Catalog, Project, Stack, StackRequest, Version};
use crate::model::yaml;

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
    if path.exists() {
        Catalog::parse(&path.display().to_string(), &yaml::read_trusted(path)?)
    } else {
        Ok(Catalog::empty())
    }
}

/// The built-in catalog with the user's overlay.
pub fn catalog() -> Result<Catalog> {
    let mut catalog = Catalog::built_in()?;
    catalog.merge(read_catalog(&overlay_path()?)?);
    Ok(catalog)
}

/// As `catalog`, with the releases marked that `fetcher` cannot get.
pub fn catalog_for(fetcher: &Fetcher) -> Result<Catalog> {
    let mut catalog = catalog()?;
    for project in [Project::EnvoyGateway, Project::GatewayApi] {
        let lacking = catalog.versions(project).into_iter().filter(|version| !fetcher.can_get(project, version));
        catalog.out_of_reach.extend(lacking.map(|version| (project, version)));
    }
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

/// A sandbox that is running has the stack that it has. Naming another must not pass for having tested that one.
pub(super) fn running_stack(name: &str, mut found: Stack, asked: &Stack, request: &StackRequest) -> Result<Stack> {
    let series = |text: &String| text.matches('.').count() < 2;
    let same = |named: &Option<String>, has: &Version, wants: &Version| {
        named.as_ref().is_none_or(|text| if series(text) { has.minor() == wants.minor() } else { has == wants })
    };
    let same_bundle = match (found.gateway_api.version(), asked.gateway_api.version()) {
        (Some(has), Some(wants)) => same(&request.gateway_api, has, wants),
        _ => request.gateway_api.is_none() || found.gateway_api.source == asked.gateway_api.source,
    };
    let same_controller = match &request.envoy_gateway {
        Some(_) if found.lacks_envoy_gateway || asked.lacks_envoy_gateway => {
            found.lacks_envoy_gateway == asked.lacks_envoy_gateway
        }
        named => same(named, &found.envoy_gateway.version, &asked.envoy_gateway.version),
    };
    let agreements = [
        ("--kubernetes", same(&request.kubernetes, &found.kubernetes.version, &asked.kubernetes.version)),
        ("--envoy-gateway", same_controller),
        ("--gateway-api", same_bundle),
        ("--channel", request.channel.is_none_or(|channel| channel == found.channel)),
        (
            "--controller-config",
            request.controller_config.is_none() || found.controller_config == asked.controller_config,
        ),
    ];
    if let Some((flag, _)) = agreements.iter().find(|(_, agrees)| !agrees) {
        return Err(Error::input(format!("the sandbox {name} runs {}, which is not what {flag} asks for", found.id()))
            .help("leave that setting out (it may come from a variable or gatelab.yaml), or use a new sandbox"));
    }
    found.controller &= !request.no_controller;
    Ok(found)
}

/// What a sandbox of this stack will ask of objects, as far as that is known before one runs.
pub fn assumed_settings(stack: &Stack) -> SandboxSettings {
    let controller_name = config::controller_name(stack).into();
    SandboxSettings { controller_name, proxy: json!({}), stubs: true, ..SandboxSettings::default() }
}
