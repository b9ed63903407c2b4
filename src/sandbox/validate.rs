//! The API server's part: would it create each object as written?

use std::collections::BTreeMap;
use std::sync::LazyLock;

use http::Method;
use regex::Regex;
use serde_json::Value;

use crate::model::error::Result;
use crate::model::finding::{Code, Finding};
use crate::model::k8s::reference::key_of;
use crate::model::k8s::{Manifest, Manifests, ObjectKey};
use crate::runtime::cluster::{ApiError, ApiResult, Cluster, Write, Written};

/// A dry-run create, since applying an unchanged object passes even where the schema has become stricter.
pub(super) async fn dry_run(cluster: &Cluster, object: &Value) -> Result<Vec<Finding>> {
    match cluster.write(object, Write { create: true, dry_run: true }).await {
        // The server looks for an object of the same name only after everything else has passed.
        Err(ApiError::Refused { code: 409, .. }) => Ok(Vec::new()),
        other => refusals(other),
    }
}

/// The findings in the server's answer to a write, each with the field that it is about.
pub(super) fn refusals(written: ApiResult<Written>) -> Result<Vec<Finding>> {
    static UNKNOWN: LazyLock<Regex> = LazyLock::new(|| Regex::new(r#"unknown field "([^"]+)""#).expect("it is valid"));
    let Err(error) = written else { return Ok(Vec::new()) };
    match &error {
        ApiError::Unreachable(_) => Err(error.into()),
        ApiError::NotServed { api_version, served, .. } => {
            let group = api_version.split('/').next().unwrap_or_default();
            let (remedy, field) = match served.first() {
                Some(version) => (format!("change apiVersion to {group}/{version}"), "apiVersion"),
                None => ("check the kind's spelling, or use a release and channel that have it".into(), "kind"),
            };
            Ok(vec![Finding::new(Code::VersionNotServed, &error, remedy).field(field)])
        }
        ApiError::Refused { message, .. } if UNKNOWN.is_match(message) => {
            let remedy = "correct the field's name, remove it, or use a release and channel that have it";
            let unknown = UNKNOWN.captures_iter(message).map(|found| found[1].to_owned());
            let finding = |field| {
                Finding::new(Code::ObjectRejected, format!("the API server does not know the field {field}"), remedy)
            };
            Ok(unknown.map(|field| finding(field.clone()).field(field)).collect())
        }
        ApiError::Refused { message, fields, .. } => {
            // One fault keeps the CEL rules from being tried, which the server reports as if it were another.
            let message = message.split(", <nil>: Invalid value").next().unwrap_or_default();
            let cause = message.split_once(" is invalid: ").map_or(message, |(_, cause)| cause.trim_start_matches('['));
            let message = format!("the API server would not create it: {cause}");
            let finding = Finding::new(Code::ObjectRejected, message, "change the field as the server's message asks");
            Ok(vec![finding.field(fields.first().map_or("spec", String::as_str))])
        }
    }
}

/// The server warns of a deprecated version on any request for it, so one read for each kind is enough.
pub(super) async fn deprecations(cluster: &Cluster, manifests: &Manifests) -> Result<Vec<(ObjectKey, Finding)>> {
    let mut kinds: BTreeMap<(&str, &str), Vec<&Manifest>> = BTreeMap::new();
    for manifest in &manifests.objects {
        kinds.entry((&manifest.id.api_version, &manifest.id.kind)).or_default().push(manifest);
    }
    let mut findings = Vec::new();
    for ((api_version, kind), users) in kinds {
        let Ok(resource) = cluster.resource(api_version, kind).await else { continue };
        let warnings = match cluster.request(Method::GET, &format!("{}?limit=1", resource.collection("")), None).await {
            Ok(read) => read.warnings,
            Err(_) => continue,
        };
        let preferred = cluster.resource(&resource.group, kind).await?.api_version();
        let remedy = match preferred == api_version {
            true => "see the release notes for what replaces it".into(),
            false => format!("change apiVersion to {preferred}"),
        };
        for warning in warnings {
            findings.extend(users.iter().map(|user| {
                (key_of(&user.value), Finding::new(Code::Deprecated, &warning, &remedy).field("apiVersion"))
            }));
        }
    }
    Ok(findings)
}
