//! Talking to an API server: reading and writing objects of any kind and version.

pub mod crds;
mod discovery;
mod error;
mod loopback;
pub mod preflight;
pub mod wait;
pub mod watch;

use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use http::response::Parts;
use http::{Method, Request, StatusCode};
use kube::client::Body;
use kube::config::{KubeConfigOptions, Kubeconfig};
use regex::{Captures, Regex};
use serde_json::{Value, json};

use crate::model::error::{Context, Result, causes};
use crate::model::k8s::{Object, ObjectRef};
use discovery::Discovery;
pub use discovery::Resource;
pub use error::{ApiError, ApiResult};

const FIELD_MANAGER: &str = "gatelab";

/// The API server gives up on a request after 60 s, so a longer silence is a broken connection.
const DEADLINE: Duration = Duration::from_secs(70);

const PAGE_SIZE: usize = 250;

#[derive(Clone)]
pub struct Cluster {
    client: kube::Client,
    discovery: Discovery,
}

/// How to write an object. The default is server-side apply with forced conflicts.
#[derive(Clone, Copy, Debug, Default)]
pub struct Write {
    /// Create the object, and fail if it exists.
    pub create: bool,
    pub dry_run: bool,
}

/// What the API server stored, and the warnings that it sent along.
#[derive(Debug)]
pub struct Written {
    pub object: Value,
    pub warnings: Vec<String>,
}

impl Cluster {
    /// Connects with this kubeconfig alone, never the one in the environment or the home folder.
    pub async fn connect(kubeconfig: &Path, context: Option<&str>) -> Result<Self> {
        let doing = format!("cannot use the kubeconfig {}", kubeconfig.display());
        let file = Kubeconfig::read_from(kubeconfig).or_input(&doing)?;
        let options = KubeConfigOptions { context: context.map(Into::into), ..KubeConfigOptions::default() };
        let mut config = kube::Config::from_custom_kubeconfig(file, &options).await.or_input(&doing)?;
        // Hidden retries would distort timings and readiness polls.
        config.default_retry = false;
        let client = match config.cluster_url.host() {
            Some("127.0.0.1") => loopback::client(config),
            _ => kube::Client::try_from(config),
        };
        Ok(Self { client: client.or_input(&doing)?, discovery: Discovery::default() })
    }

    /// For watches, logs and port-forwards.
    pub fn client(&self) -> kube::Client {
        self.client.clone()
    }

    /// One request to a raw path. `body` is a content type and its JSON.
    pub async fn request(&self, method: Method, path: &str, body: Option<(&str, &Value)>) -> ApiResult<Written> {
        // The API server answers "too many requests" while it sets up the storage of a new or changed CRD.
        let deadline = wait::Deadline::new(DEADLINE);
        loop {
            let (head, object) = self.exchange(method.clone(), path, body).await?;
            if head.status == StatusCode::TOO_MANY_REQUESTS && deadline.again().await {
                continue;
            }
            if !head.status.is_success() {
                return Err(ApiError::from_reply(head.status, &object));
            }
            let warnings = head.headers.get_all("warning").iter().filter_map(|value| value.to_str().ok());
            let warnings = warnings.filter_map(|value| shlex::split(value)?.into_iter().nth(2)).collect();
            return Ok(Written { object, warnings });
        }
    }

    async fn exchange(&self, method: Method, path: &str, body: Option<(&str, &Value)>) -> ApiResult<(Parts, Value)> {
        tracing::trace!("{method} {path}");
        let request = Request::builder().method(method).uri(path);
        let request = match body {
            Some((content_type, body)) => {
                request.header("content-type", content_type).body(Body::from(yaml_safe_json(body).into_bytes()))
            }
            None => request.body(Body::empty()),
        };
        let request = request.map_err(|error| ApiError::Unreachable(causes(&error)))?;
        let exchange = async {
            let (head, body) = self.client.send(request).await?.into_parts();
            Ok::<_, kube::Error>((head, body.collect_bytes().await?))
        };
        let (head, body) = tokio::time::timeout(DEADLINE, exchange)
            .await
            .map_err(|_| ApiError::Unreachable(format!("no answer to {path} within {DEADLINE:?}")))?
            .map_err(|error| ApiError::Unreachable(causes(&error)))?;
        Ok((head, serde_json::from_slice(&body).unwrap_or_else(|_| String::from_utf8_lossy(&body).into())))
    }

    pub async fn read(&self, path: &str) -> ApiResult<Value> {
        Ok(self.request(Method::GET, path, None).await?.object)
    }

    pub async fn apply(&self, object: &Value) -> ApiResult<Value> {
        Ok(self.write(object, Write::default()).await?.object)
    }

    /// For an object that is most likely new. Creating costs the server less than applying does.
    pub async fn create_or_apply(&self, object: &Value) -> ApiResult<Value> {
        match self.write(object, Write { create: true, dry_run: false }).await {
            Err(ApiError::Refused { code: 409, .. }) => self.apply(object).await,
            other => Ok(other?.object),
        }
    }

    /// Applies objects whose order does not matter, a few at a time.
    pub async fn apply_all(&self, objects: &[Value]) -> ApiResult<()> {
        let writes: Vec<_> = objects.iter().map(|object| self.apply(object)).collect();
        stream::iter(writes).buffer_unordered(8).map_ok(drop).try_collect().await
    }

    /// Field validation is strict, as with kubectl. A cluster-scoped object's namespace is ignored.
    pub async fn write(&self, object: &Value, how: Write) -> ApiResult<Written> {
        let resource = self.resource(object.text("/apiVersion"), object.kind()).await?;
        let mut body = object.clone();
        body["apiVersion"] = resource.api_version().into();
        if let Some(metadata) = body["metadata"].as_object_mut()
            && !resource.namespaced
        {
            metadata.remove("namespace");
        }
        let dry_run = if how.dry_run { "&dryRun=All" } else { "" };
        let query = format!("fieldManager={FIELD_MANAGER}&fieldValidation=Strict{dry_run}");
        if how.create {
            let path = format!("{}?{query}", resource.collection(object.namespace()));
            self.request(Method::POST, &path, Some(("application/json", &body))).await
        } else {
            let path = format!("{}?{query}&force=true", resource.path(object.namespace(), object.name()));
            self.request(Method::PATCH, &path, Some(("application/apply-patch+yaml", &body))).await
        }
    }

    /// The object's path on the API server.
    pub async fn path(&self, object: &ObjectRef) -> ApiResult<String> {
        Ok(self.resource(&object.api_version, &object.kind).await?.path(&object.namespace, &object.name))
    }

    pub async fn get(&self, object: &ObjectRef) -> ApiResult<Option<Value>> {
        unless_missing(self.read(&self.path(object).await?).await)
    }

    /// An empty `namespace` means all of them, and an empty label `selector` every object.
    pub async fn list(&self, api_version: &str, kind: &str, namespace: &str, selector: &str) -> ApiResult<Vec<Value>> {
        let resource = self.resource(api_version, kind).await?;
        let path = format!("{}?labelSelector={}", resource.collection(namespace), escape(selector));
        let Value::Array(mut items) = self.read(&path).await?["items"].take() else {
            return Ok(Vec::new());
        };
        for item in &mut items {
            item["apiVersion"] = resource.api_version().into();
            item["kind"] = kind.into();
        }
        Ok(items)
    }

    /// Gives `take` every object of a kind, and never holds more than one page of them.
    pub async fn list_in_pages(&self, resource: &Resource, mut take: impl FnMut(Value)) -> ApiResult<()> {
        let mut token = String::new();
        loop {
            let mut page =
                self.read(&format!("{}?limit={PAGE_SIZE}&continue={token}", resource.collection(""))).await?;
            token = escape(page.text("/metadata/continue"));
            for item in page["items"].as_array_mut().into_iter().flatten() {
                let mut object = json!({"apiVersion": resource.api_version(), "kind": resource.kind});
                object.as_object_mut().into_iter().zip(item.as_object_mut()).for_each(|(own, rest)| own.append(rest));
                take(object);
            }
            if token.is_empty() {
                return Ok(());
            }
        }
    }

    /// A JSON merge patch. `subresource` is empty or such as `/status`.
    pub async fn patch(&self, object: &ObjectRef, subresource: &str, patch: &Value) -> ApiResult<Value> {
        let path = format!("{}{subresource}?fieldManager={FIELD_MANAGER}", self.path(object).await?);
        Ok(self.request(Method::PATCH, &path, Some(("application/merge-patch+json", patch))).await?.object)
    }

    /// Returns whether the object existed.
    pub async fn delete(&self, object: &ObjectRef) -> ApiResult<bool> {
        let path = format!("{}?propagationPolicy=Background", self.path(object).await?);
        Ok(unless_missing(self.request(Method::DELETE, &path, None).await)?.is_some())
    }
}

/// Server-side apply reads its body as YAML, which refuses or folds some characters that JSON leaves bare.
fn yaml_safe_json(body: &Value) -> String {
    static BARE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]").expect("the pattern is valid"));
    let escape = |found: &Captures<'_>| format!("\\u{:04x}", found[0].chars().next().map_or(0, u32::from));
    BARE.replace_all(&body.to_string(), escape).into_owned()
}

fn unless_missing<T>(result: ApiResult<T>) -> ApiResult<Option<T>> {
    match result {
        Err(ApiError::Refused { code: 404, .. }) => Ok(None),
        other => other.map(Some),
    }
}

/// For one segment of a path, or one value of a query.
pub fn escape(text: &str) -> String {
    url::form_urlencoded::byte_serialize(text.as_bytes()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn characters_that_yaml_would_change_are_escaped() {
        let body = Value::from("a\u{85}b\u{9b}é");
        assert_eq!(yaml_safe_json(&body), r#""a\u0085b\u009bé""#);
        assert_eq!(serde_json::from_str::<Value>(&yaml_safe_json(&body)).unwrap(), body);
    }
}
