use serde_json::{Value, json};

use super::*;

fn object(kind: &str, spec: Value) -> Value {
    json!({"kind": kind, "metadata": {"namespace": "shop", "name": "cart"}, "spec": spec})
}

#[test]
fn a_backend_is_a_service_in_the_namespace_of_its_route_with_a_weight_of_one() {
    let backends = json!([
        {"name": "a"},
        {"name": "b", "namespace": "other", "weight": 0},
        {"name": "c", "kind": "Backend", "weight": "heavy"},
    ]);
    let route = object("HTTPRoute", json!({"rules": [{"backendRefs": backends}]}));
    let backends = Route(&route).rules().flat_map(Rule::backends);
    let described: Vec<String> = backends.map(|backend| format!("{} {}", backend.key(), backend.weight())).collect();
    assert_eq!(described, ["Service/shop/a 1", "Service/other/b 0", "Backend/shop/c 1"]);
}

#[test]
fn a_missing_rule_or_match_is_defaulted_and_points_at_the_nearest_field() {
    let fields = |kind: &str, spec: Value| -> Vec<String> {
        let route = object(kind, spec);
        Route(&route).rules_or_default().into_iter().flat_map(Rule::matches).map(|(field, _)| field).collect()
    };
    assert_eq!(fields("HTTPRoute", json!({})), ["spec"]);
    assert!(fields("GRPCRoute", json!({})).is_empty());
    assert_eq!(
        fields("HTTPRoute", json!({"rules": [{}, {"matches": [{}, {}]}]})),
        ["spec.rules[0]", "spec.rules[1].matches[0]", "spec.rules[1].matches[1]"]
    );
}

#[test]
fn a_listener_takes_any_host_terminates_tls_and_allows_what_its_protocol_can_carry() {
    let tls = json!({"protocol": "TLS", "tls": {"certificateRefs": [{"name": "site"}]}});
    let grpc = json!({"protocol": "HTTP", "allowedRoutes": {"kinds": [{"kind": "GRPCRoute"}]}});
    let gateway = object("Gateway", json!({"listeners": [tls, grpc]}));
    let listeners: Vec<Listener<'_>> = Listener::all_of(&gateway).collect();

    let tls = listeners[0];
    assert_eq!(tls.hostname(), ANY_HOST);
    assert!(!tls.passes_tls_through());
    assert!(tls.allows_kind("TLSRoute") && tls.allows_kind("TCPRoute") && !tls.allows_kind("HTTPRoute"));
    assert_eq!(tls.certificates().next().unwrap().to_string(), "Secret/shop/site");
    assert!(tls.is_named_by(&json!({"name": "cart"})) && !tls.is_named_by(&json!({"sectionName": "web"})));

    let grpc = listeners[1];
    assert_eq!(grpc.field(), "spec.listeners[1]");
    assert!(grpc.allows_kind("GRPCRoute") && !grpc.allows_kind("HTTPRoute"));
}

#[test]
fn an_entry_for_a_port_replaces_the_default_validation_of_clients() {
    let frontend =
        json!({"default": {"validation": {"mode": "AllowValidOnly"}}, "perPort": [{"port": 8443, "tls": {}}]});
    let gateway = object("Gateway", json!({"tls": {"frontend": frontend}}));
    assert_eq!(Gateway(&gateway).client_validation(443)["mode"], "AllowValidOnly");
    assert!(Gateway(&gateway).client_validation(8443).is_null());
}

#[test]
fn a_policy_replaces_its_parent_and_targets_whole_objects() {
    let targets = json!([{"kind": "Gateway", "name": "a"}, {"kind": "Gateway", "name": "b", "sectionName": "web"}]);
    let value = object("SecurityPolicy", json!({"targetRefs": targets, "jwt": {}, "cors": null}));
    let policy = Policy(&value);
    assert!(!policy.merges_with_parent());
    assert!(Policy(&object("SecurityPolicy", json!({"mergeType": "StrategicMerge"}))).merges_with_parent());
    assert_eq!(policy.keys().collect::<Vec<_>>(), ["jwt", "cors"]);
    assert!(policy.sets("jwt") && !policy.sets("cors"));
    assert_eq!(policy.targets().map(|(_, section)| section).collect::<Vec<_>>(), ["", "web"]);
}
