//! Emptying namespaces, a chore of the absent controller-manager.

use futures::future::try_join_all;

use crate::model::error::Result;
use crate::runtime::provider::etcd::{EVERYTHING, Etcd};

/// Deletes from etcd itself, which watchers hear of as of any deletion, at a fraction of the API server's cost. The
/// namespaces go first, so that nothing new can come into them.
pub async fn remove_namespaces(etcd: &Etcd, names: &[String]) -> Result<()> {
    try_join_all(names.iter().map(|name| etcd.delete(format!("{EVERYTHING}namespaces/{name}")))).await?;
    let mut keys = etcd.keys().await?;
    keys.retain(|key| namespace_of(key).is_some_and(|home| names.iter().any(|name| name == home)));
    try_join_all(keys.into_iter().map(|key| etcd.delete(key))).await.map(drop)
}

/// A key is `/registry/[GROUP/]PLURAL/[NAMESPACE/]NAME`, where every group has a dot. Services have two words for a
/// plural.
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
