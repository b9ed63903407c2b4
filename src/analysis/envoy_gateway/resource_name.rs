//! The names that Envoy Gateway gives to Envoy's routes and clusters, which say what rule each was made from.

use crate::model::k8s::{GATEWAY_GROUP, ObjectKey, reference};

/// One rule of a route.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RuleId {
    pub route: ObjectKey,
    /// `None` for a TCP, TLS or UDP route, whose rules all share one name.
    pub index: Option<usize>,
}

impl RuleId {
    /// How the names of the rule's routes begin in Envoy.
    pub fn prefix(&self) -> String {
        let ObjectKey { kind, namespace, name, .. } = &self.route;
        format!("{}/{namespace}/{name}/rule/{}/", kind.to_lowercase(), self.index.unwrap_or_default())
    }
}

/// A name such as `httproute/shop/cart/rule/0/match/1/shop_test` or `httproute/shop/cart/rule/0-mirror-1`.
#[derive(Debug, PartialEq)]
pub struct ResourceName {
    pub rule: RuleId,
    /// The match's place in the rule. `None` for a cluster.
    pub match_index: Option<usize>,
    /// It is the cluster that gets the rule's mirrored requests.
    pub is_mirror: bool,
}

impl ResourceName {
    /// `None` for a resource that was not made from a rule.
    pub fn parse(text: &str) -> Option<Self> {
        let parts: Vec<&str> = text.split('/').collect();
        let [kind, namespace, name, "rule", rule, rest @ ..] = parts.as_slice() else { return None };
        let kind = format!("{}Route", kind.strip_suffix("route")?.to_uppercase());
        let route = reference::key(GATEWAY_GROUP, &kind, namespace, name);
        let (index, is_mirror) = match rule.split_once("-mirror-") {
            Some((index, _)) => (index, true),
            None => (*rule, false),
        };
        let match_index = match rest {
            ["match", index, ..] => index.parse().ok(),
            _ => None,
        };
        Some(Self { rule: RuleId { route, index: index.parse().ok() }, match_index, is_mirror })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_words_in_a_routes_own_name_mean_nothing() {
        let name = ResourceName::parse("httproute/match/a-mirror-b/rule/2/match/1/shop_test").unwrap();
        assert_eq!(name.rule.prefix(), "httproute/match/a-mirror-b/rule/2/");
        assert_eq!((name.match_index, name.is_mirror), (Some(1), false));

        let mirror = ResourceName::parse("grpcroute/shop/cart/rule/2-mirror-0").unwrap();
        assert_eq!(
            (mirror.rule.route.kind.as_str(), mirror.rule.index, mirror.is_mirror),
            ("GRPCRoute", Some(2), true)
        );
        assert_eq!(ResourceName::parse("tcproute/shop/db/rule/-1").unwrap().rule.index, None);
        assert_eq!(ResourceName::parse("securitypolicy/shop/login/extauth/0"), None);
    }
}
