//! Deletes namespaces and their objects, since a local sandbox has no kube-controller-manager to do it.

use futures::future::try_join_all;

use crate::model::error::Result;
use crate::runtime::provider::etcd::{EVERYTHING, Etcd};

/// Deletes the keys straight from etcd. Watchers see ordinary deletions, and it costs far less than going through the
/// API server. The namespaces go first, so that nothing new can be created in them.
pub async fn remove_namespaces(etcd: &Etcd, names: &[String]) -> Result<()> {
    try_join_all(names.iter().map(|name| etcd.delete(format!("{EVERYTHING}namespaces/{name}")))).await?;
    let mut keys = etcd.keys().await?;
    keys.retain(|key| namespace_of(key).is_some_and(|home| names.iter().any(|name| name == home)));
    try_join_all(keys.into_iter().map(|key| etcd.delete(key))).await.map(drop)
}

/// A key is `/registry/[GROUP/]PLURAL/[NAMESPACE/]NAME`, where every group has a dot. For Services, the plural is
/// `services/specs`.
fn namespace_of(key: &str) -> Option<&str> {
    match key.strip_prefix(EVERYTHING)?.split('/').collect::<Vec<&str>>()[..] {
        [_, _, namespace, _] => Some(namespace),
        [plural, namespace, _] if !plural.contains('.') => Some(namespace),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_namespace_named_like_a_kind_holds_no_cluster_wide_object() {
        for key in ["secrets/shop/a", "services/specs/shop/a", "gateway.networking.k8s.io/httproutes/shop/a"] {
            assert_eq!(namespace_of(&format!("/registry/{key}")), Some("shop"), "{key}");
        }
        for key in ["namespaces/shop", "clusterroles/shop", "gateway.networking.k8s.io/gatewayclasses/eg"] {
            assert_eq!(namespace_of(&format!("/registry/{key}")), None, "{key}");
        }
    }
}
