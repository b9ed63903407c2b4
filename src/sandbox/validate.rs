//! Asks the API server whether it would create each object as written, and turns its answers into findings.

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

static UNKNOWN_FIELD: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"unknown field "([^"]+)""#).expect("the pattern is valid"));

impl super::Sandbox {
    /// Why the API server would refuse these objects of the user's, in namespaces that exist. It writes nothing.
    pub async fn refusals(&self, objects: impl Iterator<Item = &Manifest>) -> Result<Vec<Finding>> {
        let mut findings = Vec::new();
        for manifest in objects {
            for finding in dry_run(&self.cluster, &manifest.value).await? {
                let field = finding.field.clone().unwrap_or_default();
                findings.push(manifest.located(finding, &field));
            }
        }
        Ok(findings)
    }
}

/// This is a create and not an apply, because an unchanged object can be applied even under a stricter schema.
pub(super) async fn dry_run(cluster: &Cluster, object: &Value) -> Result<Vec<Finding>> {
    match cluster.write(object, Write { create: true, dry_run: true }).await {
        // The server looks for an object of the same name only after everything else has passed.
        Err(ApiError::Refused { code: 409, .. }) => Ok(Vec::new()),
        other => refusals(other),
    }
}

/// The findings in the server's answer to a write, each with the field that it is about.
pub(super) fn refusals(written: ApiResult<Written>) -> Result<Vec<Finding>> {
    let Err(error) = written else { return Ok(Vec::new()) };
    match &error {
        ApiError::Unreachable(_) => Err(error.into()),
        ApiError::NotServed { api_version, served, .. } => Ok(vec![not_served(&error, api_version, served)]),
        ApiError::Refused { message, .. } if UNKNOWN_FIELD.is_match(message) => {
            Ok(UNKNOWN_FIELD.captures_iter(message).map(|found| unknown_field(&found[1])).collect())
        }
        ApiError::Refused { message, fields, .. } => Ok(vec![invalid(message, fields)]),
    }
}

fn not_served(error: &ApiError, api_version: &str, served: &[String]) -> Finding {
    let Some(version) = served.first() else {
        let remedy = "check the kind's spelling, or use a release and channel that have it";
        return Finding::new(Code::VersionNotServed, error, remedy).field("kind");
    };
    let group = api_version.split('/').next().unwrap_or_default();
    Finding::new(Code::VersionNotServed, error, format!("change apiVersion to {group}/{version}")).field("apiVersion")
}

fn unknown_field(field: &str) -> Finding {
    let remedy = "correct the field's name, remove it, or use a release and channel that have it";
    Finding::new(Code::ObjectRejected, format!("the API server does not know the field {field}"), remedy).field(field)
}

fn invalid(message: &str, fields: &[String]) -> Finding {
    let cause = message.split_once(" is invalid: ").map_or(message, |(_, cause)| cause);
    let cause = cause.strip_prefix('[').and_then(|several| several.strip_suffix(']')).unwrap_or(cause);
    // After a schema error the server skips the CEL rules, and reports that as a second error. It is left out here.
    let cause = cause.split(", <nil>: Invalid value").next().unwrap_or_default();
    let message = format!("the API server would not create it: {cause}");
    let field = fields.first().map_or("spec", String::as_str);
    Finding::new(Code::ObjectRejected, message, "change the field as the server's message asks").field(field)
}

/// The server warns of a deprecated version on any request for it, so one read for each kind is enough.
pub(super) async fn deprecations(cluster: &Cluster, manifests: &Manifests) -> Result<Vec<(ObjectKey, Finding)>> {
    let mut kinds: BTreeMap<(&str, &str), Vec<&Manifest>> = BTreeMap::new();
    for manifest in &manifests.objects {
        kinds.entry((&manifest.id.api_version, &manifest.id.kind)).or_default().push(manifest);
    }
    let mut findings = Vec::new();
    for ((api_version, kind), objects) in kinds {
        let Ok(resource) = cluster.resource(api_version, kind).await else { continue };
        let path = format!("{}?limit=1", resource.collection(""));
        let Ok(read) = cluster.request(Method::GET, &path, None).await else { continue };
        let preferred = cluster.resource(&resource.group, kind).await?.api_version();
        let remedy = if preferred == api_version {
            "see the release notes for what replaces it".into()
        } else {
            format!("change apiVersion to {preferred}")
        };
        for warning in read.warnings {
            for object in &objects {
                let finding = Finding::new(Code::Deprecated, &warning, &remedy).field("apiVersion");
                findings.push((key_of(&object.value), finding));
            }
        }
    }
    Ok(findings)
}
