//! Waiting until the API server acts on a CRD that it has stored. `Established` stays true through an update, while
//! the old schema is still in force, so it cannot tell.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use futures::future::try_join_all;
use http::{Request, StatusCode};
use kube::client::Body;
use serde_json::Value;

use super::installed::metadata;
use super::{defined_kind, served_versions};
use crate::model::error::{Context, Result};
use crate::model::k8s::{Object, is_crd};
use crate::runtime::cluster::Cluster;
use crate::runtime::cluster::wait::Deadline;

const LIMIT: Duration = Duration::from_secs(90);

/// A watch on each kind that is about to be redefined, with its CRD's generation. The server ends such a watch when
/// it drops the old schema, which is the only sign that it gives.
pub struct Old(HashMap<String, (i64, Body)>);

impl Old {
    pub async fn watch(cluster: &Cluster, objects: &[Value]) -> Result<Self> {
        cluster.forget_discovery().await;
        let present = metadata(cluster).await?;
        let watches = objects.iter().filter(|object| is_crd(object)).map(|crd| async {
            let Some(generation) = present.get(crd.name()).and_then(|metadata| metadata.generation) else {
                return Ok(None);
            };
            Result::<_>::Ok(open(cluster, crd).await?.map(|watch| (crd.name().to_owned(), (generation, watch))))
        });
        let watches: Vec<_> = watches.collect();
        Ok(Self(try_join_all(watches).await?.into_iter().flatten().collect()))
    }

    pub async fn replaced_by(mut self, stored: &[Value]) -> Result<()> {
        for crd in stored {
            let Some((generation, watch)) = self.0.remove(crd.name()) else { continue };
            if crd["metadata"]["generation"] != generation {
                let doing = format!("the API server still serves the old {}", crd.name());
                // A watch that breaks off has ended too.
                let _ = tokio::time::timeout(LIMIT, watch.collect_bytes()).await.or_environment(doing)?;
            }
        }
        Ok(())
    }
}

/// A watch that matches no object. `None` if the kind is not served, or the user may not watch it.
async fn open(cluster: &Cluster, crd: &Value) -> Result<Option<Body>> {
    let served = cluster.served(crd.text("/spec/group")).await?;
    let Some(resource) = served.iter().find(|resource| resource.kind == defined_kind(crd)) else { return Ok(None) };
    let path = format!("{}?watch=true&resourceVersion=0&fieldSelector=metadata.name%3D-", resource.collection(""));
    let doing = format!("cannot watch {}", crd.name());
    let deadline = Deadline::new(LIMIT);
    loop {
        let request = Request::get(&path).body(Body::empty()).or_environment(&doing)?;
        let reply = tokio::time::timeout(LIMIT, cluster.client.send(request)).await.or_environment(&doing)?;
        let reply = reply.or_environment(&doing)?;
        if reply.status() != StatusCode::TOO_MANY_REQUESTS {
            return Ok(reply.status().is_success().then(|| reply.into_body()));
        }
        deadline.wait_for(format!("the API server's cache of {}", crd.name())).await?;
    }
}

/// Returns once discovery lists each kind at exactly the versions that its CRD serves.
pub async fn discovered(cluster: &Cluster, stored: &[Value]) -> Result<()> {
    let deadline = Deadline::new(LIMIT);
    cluster.forget_discovery().await;
    for crd in stored.iter().filter(|object| is_crd(object)) {
        let wanted: BTreeSet<&str> = served_versions(crd).into_iter().collect();
        loop {
            let served = cluster.served_versions(crd.text("/spec/group"), defined_kind(crd)).await?;
            if served.iter().map(String::as_str).collect::<BTreeSet<&str>>() == wanted {
                break;
            }
            deadline.wait_for(format!("the API server to serve {}", crd.name())).await?;
            cluster.forget_discovery().await;
        }
    }
    Ok(())
}
