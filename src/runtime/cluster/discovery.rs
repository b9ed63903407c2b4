//! Which kinds the API server serves, asked one group at a time and remembered.

use std::collections::HashMap;
use std::sync::Arc;

use futures::future::try_join_all;
use tokio::sync::Mutex;

use super::{ApiError, ApiResult, Cluster, escape, unless_missing};
use crate::model::k8s::{Object, split_api_version};

#[derive(Clone, Default)]
pub struct Discovery(Arc<Mutex<HashMap<String, Arc<[Resource]>>>>);

/// A kind at one served version.
#[derive(Clone, Debug)]
pub struct Resource {
    pub group: String,
    pub version: String,
    pub kind: String,
    pub plural: String,
    pub namespaced: bool,
}

impl Resource {
    pub fn api_version(&self) -> String {
        match self.group.as_str() {
            "" => self.version.clone(),
            group => format!("{group}/{}", self.version),
        }
    }

    pub fn collection(&self, namespace: &str) -> String {
        let root = format!("{}/{}", group_path(&self.group), self.version);
        if self.namespaced && !namespace.is_empty() {
            format!("{root}/namespaces/{}/{}", escape(namespace), self.plural)
        } else {
            format!("{root}/{}", self.plural)
        }
    }

    pub fn path(&self, namespace: &str, name: &str) -> String {
        format!("{}/{}", self.collection(namespace), escape(name))
    }
}

fn group_path(group: &str) -> String {
    match group {
        "" => "/api".into(),
        group => format!("/apis/{}", escape(group)),
    }
}

impl Cluster {
    /// Call this after changing CRDs.
    pub async fn forget_discovery(&self) {
        self.discovery.0.lock().await.clear();
    }

    /// Every kind of a group at every served version, preferred versions first.
    pub async fn served(&self, group: &str) -> ApiResult<Arc<[Resource]>> {
        let mut known = self.discovery.0.lock().await;
        if let Some(resources) = known.get(group) {
            return Ok(resources.clone());
        }
        let listing = unless_missing(self.read(&group_path(group)).await)?.unwrap_or_default();
        let versions = listing.items("/versions").iter().map(|entry| entry.as_str().unwrap_or(entry.text("/version")));
        let lists = try_join_all(versions.map(|version| self.served_at(group, version))).await?;
        let resources: Arc<[Resource]> = lists.into_iter().flatten().collect();
        known.insert(group.into(), resources.clone());
        Ok(resources)
    }

    async fn served_at(&self, group: &str, version: &str) -> ApiResult<Vec<Resource>> {
        let path = format!("{}/{version}", group_path(group));
        let listing = unless_missing(self.read(&path).await)?.unwrap_or_default();
        let entries = listing.items("/resources").iter().filter(|entry| !entry.text("/name").contains('/'));
        Ok(entries
            .map(|entry| Resource {
                group: group.into(),
                version: version.into(),
                kind: entry.kind().into(),
                plural: entry.text("/name").into(),
                namespaced: entry["namespaced"] == true,
            })
            .collect())
    }

    /// The versions at which a kind is served, preferred first.
    pub async fn served_versions(&self, group: &str, kind: &str) -> ApiResult<Vec<String>> {
        let served = self.served(group).await?;
        Ok(served.iter().filter(|resource| resource.kind == kind).map(|resource| resource.version.clone()).collect())
    }

    /// An `api_version` that is only a group means the preferred version at which the kind is served.
    pub async fn resource(&self, api_version: &str, kind: &str) -> ApiResult<Resource> {
        let (group, version) = split_api_version(api_version);
        let fits = |resource: &&Resource| resource.kind == kind && version.is_none_or(|v| v == resource.version);
        match self.served(group).await?.iter().find(fits) {
            Some(resource) => Ok(resource.clone()),
            None => Err(ApiError::NotServed {
                api_version: api_version.into(),
                kind: kind.into(),
                served: self.served_versions(group, kind).await?,
            }),
        }
    }
}
