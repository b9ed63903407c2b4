//! Following labelled objects as they change, instead of polling for them.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use futures::StreamExt;
use futures::stream::BoxStream;
use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind};
use kube::runtime::watcher::{self, Event};
use serde_json::Value;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::Cluster;
use crate::model::k8s::Object;

#[derive(Clone, Copy)]
pub enum Kind {
    Deployment,
    Namespace,
    Pod,
    Service,
}

pub enum Change {
    Put(Value),
    Gone(Value),
    /// The watch has (re)started, and only the objects with these UIDs exist.
    Only(HashSet<String>),
}

impl Cluster {
    /// The stream never ends, because a broken watch is started again.
    pub fn watch(&self, kind: Kind, selector: &str) -> BoxStream<'static, Change> {
        let (group, kind) = match kind {
            Kind::Deployment => ("apps", "Deployment"),
            Kind::Namespace => ("", "Namespace"),
            Kind::Pod => ("", "Pod"),
            Kind::Service => ("", "Service"),
        };
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", kind));
        let api: Api<DynamicObject> = Api::all_with(self.client(), &resource);
        let mut listed = HashSet::new();
        let events = watcher::watcher(api, watcher::Config::default().labels(selector));
        let events = events.filter_map(|event| async {
            if let Err(error) = &event {
                tracing::debug!("a watch broke: {error}");
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
            event.ok()
        });
        let changes = events.map(move |event| match event {
            Event::Init => {
                listed.clear();
                None
            }
            Event::InitApply(object) => {
                listed.extend(object.metadata.uid.clone());
                Some(Change::Put(to_json(object, &resource)))
            }
            Event::InitDone => Some(Change::Only(std::mem::take(&mut listed))),
            Event::Apply(object) => Some(Change::Put(to_json(object, &resource))),
            Event::Delete(object) => Some(Change::Gone(to_json(object, &resource))),
        });
        changes.filter_map(std::future::ready).boxed()
    }
}

/// The items of a list come without `apiVersion` and `kind`, so those are filled in.
fn to_json(object: DynamicObject, resource: &ApiResource) -> Value {
    let mut value = serde_json::to_value(object).unwrap_or_default();
    value["apiVersion"] = resource.api_version.as_str().into();
    value["kind"] = resource.kind.as_str().into();
    value["metadata"]["managedFields"].take();
    value
}

/// A cache of the watched objects, which stays current until it is dropped.
///
/// kube's reflector cannot hold plain JSON without a wrapper type, which would be longer than this cache.
pub struct Mirror {
    /// The objects by UID.
    objects: Arc<RwLock<HashMap<String, Arc<Value>>>>,
    _stop: DropGuard,
}

impl Mirror {
    pub fn new(cluster: &Cluster, kind: Kind, selector: &str) -> Self {
        let mut changes = cluster.watch(kind, selector);
        let stop = CancellationToken::new();
        let objects: Arc<RwLock<HashMap<String, Arc<Value>>>> = Arc::default();
        let shared = objects.clone();
        tokio::spawn(stop.clone().run_until_cancelled_owned(async move {
            while let Some(change) = changes.next().await {
                let mut objects = shared.write().unwrap_or_else(PoisonError::into_inner);
                match change {
                    Change::Put(object) => {
                        objects.insert(object.text("/metadata/uid").into(), object.into());
                    }
                    Change::Gone(object) => {
                        objects.remove(object.text("/metadata/uid"));
                    }
                    Change::Only(uids) => objects.retain(|uid, _| uids.contains(uid)),
                }
            }
        }));
        Self { objects, _stop: stop.drop_guard() }
    }

    /// Returns the objects that `wanted` selects, sorted by name.
    pub fn find(&self, wanted: impl Fn(&Value) -> bool) -> Vec<Arc<Value>> {
        let objects = self.objects.read().unwrap_or_else(PoisonError::into_inner);
        let mut found: Vec<Arc<Value>> = objects.values().filter(|object| wanted(object)).cloned().collect();
        found.sort_by(|a, b| a.name().cmp(b.name()));
        found
    }
}
