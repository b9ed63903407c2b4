//! The logs of pods, through the API server.

use std::io;

use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use http::Request;
use http_body_util::BodyExt;
use kube::client::Body;
use tokio_util::io::StreamReader;

use super::{Pods, controller};
use crate::model::backend::BACKEND_LABEL;
use crate::model::error::{Context, Error, Result};
use crate::model::k8s::{CONTROLLER_NAMESPACE, Object};
use crate::runtime::provider::lines::{self, AtEnd, Lines};
use crate::runtime::provider::{Log, PodRef};

impl Pods {
    pub async fn log(&self, log: &Log) -> Result<String> {
        let containers = self.containers(log).await?;
        let logs = containers.iter().map(|(pod, name)| self.container_log(&pod.namespace, &pod.name, name, false));
        Ok(try_join_all(logs.collect::<Vec<_>>()).await?.concat())
    }

    pub async fn follow_log(&self, log: &Log) -> Result<Lines> {
        let mut all = Vec::new();
        for (pod, name) in self.containers(log).await? {
            let body = self.open_log(&pod.namespace, &pod.name, &format!("container={name}&follow=true")).await?;
            all.push(lines::of(StreamReader::new(body.into_data_stream().map_err(io::Error::other)), AtEnd::Stop));
        }
        Ok(stream::select_all(all).boxed())
    }

    /// `previous` asks for the log of the container's run before its last restart.
    pub async fn container_log(&self, namespace: &str, pod: &str, container: &str, previous: bool) -> Result<String> {
        text(self.open_log(namespace, pod, &format!("container={container}&previous={previous}")).await?).await
    }

    /// The pods and containers that write a log.
    async fn containers(&self, log: &Log) -> Result<Vec<(PodRef, String)>> {
        let pods = match log {
            Log::Proxy(pod) => return Ok(vec![(pod.clone(), "envoy".into())]),
            Log::ApiServer => self.pods("kube-system", "component=kube-apiserver").await?,
            Log::Etcd => self.pods("kube-system", "component=etcd").await?,
            Log::Controller => self.pods(CONTROLLER_NAMESPACE, controller::SELECTOR).await?,
            Log::Backend { namespace, name } => self.pods(namespace, &format!("{BACKEND_LABEL}={name}")).await?,
        };
        let containers = pods.iter().flat_map(|pod| {
            pod.items("/spec/containers").iter().map(|container| (PodRef::of(pod), container.text("/name").into()))
        });
        Ok(containers.collect())
    }

    async fn open_log(&self, namespace: &str, pod: &str, query: &str) -> Result<Body> {
        let doing = format!("cannot read the log of the pod {namespace}/{pod}");
        let request =
            Request::get(format!("/api/v1/namespaces/{namespace}/pods/{pod}/log?{query}")).body(Body::empty());
        let reply = self.cluster.client().send(request.or_environment(&doing)?).await.or_environment(&doing)?;
        if reply.status().is_success() {
            return Ok(reply.into_body());
        }
        Err(Error::environment(format!("{doing}: {}", text(reply.into_body()).await?)))
    }
}

async fn text(body: Body) -> Result<String> {
    Ok(String::from_utf8_lossy(&body.collect_bytes().await.or_environment("cannot read a pod's log")?).into_owned())
}
