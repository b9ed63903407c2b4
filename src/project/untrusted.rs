//! What a `gatelab.yaml` may not set when gatelab finds it by itself.
//!
//! Such a file may come from a stranger's pull request. It chooses no program, image, mount or download location, and
//! no path outside its repository. A file that the user names with `--config` may do all of that.

use std::path::Path;

use serde_json::Value;

use super::Reading;
use super::config::Config;
use crate::model::error::{Error, Result};
use crate::model::finding::Location;
use crate::model::k8s::{Object, field, is_crd};
use crate::model::stack::Bundle;
use crate::model::{paths, yaml};
use crate::runtime::provider::kind;

/// The controller's settings that name no image, volume, file or extension server. A new setting of upstream's is
/// refused until it is listed here.
const HARMLESS_SETTINGS: [&str; 15] = [
    "apiVersion",
    "kind",
    "extensionApis",
    "gateway",
    "gatewayAPI",
    "logging",
    "rateLimit",
    "runtimeFlags",
    "xdsServer",
    "provider.type",
    "provider.kubernetes.client",
    "provider.kubernetes.deploy",
    "provider.kubernetes.leaderElection",
    "provider.kubernetes.topologyInjector",
    "provider.kubernetes.watch",
];

/// The kinds in upstream's bundles, beside CRDs.
const BUNDLE_KINDS: [&str; 2] = ["ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"];

/// Fails at the first setting that the file may not make.
pub fn check(config: &Config) -> Result<()> {
    let refuse = |key: &str, what: &str| Err(refusal(config, key, &config.locate(key), &format!("`{key}` {what}")));
    if config.mirror.is_some() {
        return refuse("mirror", "chooses where programs are downloaded from");
    }
    if config.node_image.is_some() {
        return refuse("node-image", "chooses an image to run");
    }
    if config.kind_config.as_deref().is_some_and(|name| !kind::is_preset(name)) {
        return refuse("kind-config", "names a file, which can choose images and mount folders of this machine");
    }
    let repository = paths::repository_of(&config.folder)?;
    let stay_inside = |key: &str, path: &Path| {
        if !paths::leaves(path, &repository) {
            return Ok(());
        }
        refuse(key, &format!("names {}, which leads outside the repository", config.as_written(path).display()))
    };
    for (key, path) in Reading::of(config).paths() {
        stay_inside(&key, &config.folder.join(path))?;
    }
    if let Some(path) = &config.controller_config {
        stay_inside("controller-config", path)?;
        check_controller_settings(config, path)?;
    }
    for (key, text) in config.gateway_api_choices() {
        match Bundle::unreleased(text) {
            Some(Bundle::Url(_)) => return refuse(key, "names a URL to download from"),
            Some(Bundle::File(path)) => {
                stay_inside(key, &path)?;
                check_bundle(config, &path)?;
            }
            _ => {}
        }
    }
    Ok(())
}

fn refusal(config: &Config, key: &str, at: &Location, cause: &str) -> Error {
    let file = &config.source.0;
    let message = format!(
        "{at}: {cause}. A gatelab.yaml that gatelab finds by itself may not do that, because it could come from a \
         stranger's pull request"
    );
    let flag = if key.starts_with("matrix") { "gateway-api" } else { key.rsplit('.').next().unwrap_or(key) };
    let elsewhere = match flag {
        "manifests" => "name the path on the command line".into(),
        "values" | "chart" => format!("pass --{flag} instead"),
        _ => format!("pass --{flag} or set GATELAB_{} instead", flag.to_uppercase().replace('-', "_")),
    };
    Error::input(message).help(format!("{elsewhere}; or, if you trust this file, name it with --config {file}"))
}

fn check_controller_settings(config: &Config, path: &Path) -> Result<()> {
    for document in yaml::documents(&path.display().to_string(), &yaml::read(path)?)? {
        // A document of another kind gets a clearer error when the stack is resolved.
        if !matches!(document.value.kind(), "" | "EnvoyGateway") {
            continue;
        }
        // The Custom provider reads files of its choice, and downloads Envoy.
        let is_custom = !["", "Kubernetes"].contains(&document.value.text("/provider/type"));
        let refused = if is_custom { Some("provider.type".into()) } else { unlisted_setting(&document.value, "") };
        if let Some(setting) = refused {
            let cause = format!("`controller-config` sets {setting}, which can choose an image, a mount or a server");
            return Err(refusal(config, "controller-config", &document.locate(&setting), &cause));
        }
    }
    Ok(())
}

/// The first setting below `path` that is not among the harmless ones.
fn unlisted_setting(value: &Value, path: &str) -> Option<String> {
    value.as_object()?.iter().find_map(|(key, inner)| {
        let path = field::join(path, key);
        if HARMLESS_SETTINGS.contains(&path.as_str()) {
            None
        } else if HARMLESS_SETTINGS.iter().any(|setting| setting.starts_with(&format!("{path}."))) {
            unlisted_setting(inner, &path)
        } else {
            Some(path)
        }
    })
}

/// Every object of a bundle is applied to the cluster, so a Pod among them would run.
fn check_bundle(config: &Config, path: &Path) -> Result<()> {
    for document in yaml::documents(&path.display().to_string(), &yaml::read(path)?)? {
        let object = &document.value;
        let cause = if field::has(object, "spec.conversion.webhook") {
            "`gateway-api` names a bundle with a conversion webhook, which the API server would call".into()
        } else if is_crd(object) || BUNDLE_KINDS.contains(&object.kind()) {
            continue;
        } else {
            format!("`gateway-api` names a bundle that holds a {:?}, and not only CRDs", object.kind())
        };
        return Err(refusal(config, "gateway-api", &document.location, &cause));
    }
    Ok(())
}
