//! Putting CRDs on a cluster, and reading which ones it has.

mod installed;
pub mod plan;
pub mod policy;
mod refusal;
mod serving;

use std::cmp::Reverse;

use futures::{StreamExt, stream};
use serde_json::Value;

use super::{ApiResult, Cluster, Write};
use crate::model::error::Result;
use crate::model::finding::Finding;
use crate::model::k8s::{CRD_KIND, Object, ObjectRef, is_crd};
use crate::model::stack::Stack;
pub use installed::{
    CHANNEL_ANNOTATION, Installed, VERSION_ANNOTATION, add_stored_versions, installed, leading, left_behind,
};
pub use serving::discovered;

/// More at once only slows the biggest CRD, which is the last to finish.
const SIDE_BY_SIDE: usize = 6;

/// Applies a bundle, and returns once the server serves the CRDs that it accepted. Like kubectl, it goes on after a
/// refusal. Each refusal becomes a finding.
pub async fn install(cluster: &Cluster, objects: &[Value], stack: &Stack) -> Result<Vec<Finding>> {
    let old = serving::Old::watch(cluster, objects).await?;
    let (stored, findings) = write(cluster, objects, stack, Write::default()).await?;
    old.replaced_by(&stored).await?;
    discovered(cluster, &stored).await?;
    Ok(findings)
}

/// What the server would store for each object that it would take, and a finding for each refusal.
async fn dry_run(cluster: &Cluster, objects: &[Value], stack: &Stack) -> Result<(Vec<Value>, Vec<Finding>)> {
    write(cluster, objects, stack, Write { dry_run: true, ..Write::default() }).await
}

async fn write(cluster: &Cluster, objects: &[Value], stack: &Stack, how: Write) -> Result<(Vec<Value>, Vec<Finding>)> {
    let (mut crds, policies): (Vec<&Value>, Vec<&Value>) = objects.iter().partition(|object| is_crd(object));
    crds.sort_by_cached_key(|crd| Reverse(size(crd)));
    let writes: Vec<_> = crds.into_iter().map(|crd| write_one(cluster, crd, how)).collect();
    let mut answers: Vec<_> = stream::iter(writes).buffer_unordered(SIDE_BY_SIDE).collect().await;
    // The bundle's admission policy comes last, as in its file, so that it never applies to the bundle's own CRDs.
    for policy in policies {
        answers.push(write_one(cluster, policy, how).await);
    }
    answers.sort_by_key(|(object, _)| (object.kind(), object.name()));
    let mut stored = Vec::new();
    let mut refused = Vec::new();
    for (object, answer) in answers {
        match answer {
            Ok(object) => stored.push(object),
            Err(error) => refused.push((object, error)),
        }
    }
    Ok((stored, refusal::explain(cluster, refused, stack).await?))
}

async fn write_one<'a>(cluster: &Cluster, object: &'a Value, how: Write) -> (&'a Value, ApiResult<Value>) {
    (object, cluster.write(object, how).await.map(|written| written.object))
}

pub fn reference(name: &str) -> ObjectRef {
    ObjectRef::new("apiextensions.k8s.io/v1", CRD_KIND, "", name)
}

/// The kind that a CRD defines.
pub fn defined_kind(crd: &Value) -> &str {
    crd.text("/spec/names/kind")
}

pub fn served_versions(crd: &Value) -> Vec<&str> {
    crd.items("/spec/versions")
        .iter()
        .filter(|entry| entry["served"] == true)
        .map(|entry| entry.text("/name"))
        .collect()
}

pub fn storage_version(crd: &Value) -> &str {
    crd.items("/spec/versions").iter().find(|entry| entry["storage"] == true).map_or("", |entry| entry.text("/name"))
}

fn size(value: &Value) -> usize {
    match value {
        Value::Array(items) => items.iter().map(size).sum(),
        Value::Object(fields) => fields.values().map(size).sum(),
        _ => 1,
    }
}
