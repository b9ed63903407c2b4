use serde_json::json;

use super::*;
use crate::analysis::envoy_gateway::adapt::SandboxSettings;
use crate::analysis::probes::tests::{GATEWAY, envoy, manifests, route};
use crate::analysis::routing::Router;

const ON_THE_GATEWAY: &str = "targetRefs: [{group: gateway.networking.k8s.io, kind: Gateway, name: edge}]";

fn desired(parts: &[&str]) -> Desired {
    let settings = SandboxSettings { proxy: json!({}), stubs: true, ..SandboxSettings::default() };
    Desired::new(manifests(&format!("{GATEWAY}{}", parts.concat())).into(), Some(&settings))
}

#[test]
fn a_mapping_has_to_name_one_port_of_one_service() {
    let backends =
        "{name: web, port: 80}, {name: api, port: 80}, {name: api, port: 9090}, {name: web, namespace: b, port: 80}";
    let desired = desired(&[&route("name: a", &format!("rules: [{{backendRefs: [{backends}]}}]"))]);
    let errors = |text: &str| Destinations::new(&desired, &[text.parse().unwrap()]).1.pop().map(|it| it.to_string());
    for good in ["default/web=1", "api:9090=1", "b/web:80=1"] {
        assert_eq!(errors(good), None);
    }
    for (bad, words) in [
        ("web=1", "write one of b/web, default/web"),
        ("api=1", "write one of api:80, api:9090"),
        ("api:81=1", "has no TCP port 81"),
        ("aip=1", "the nearest names: default/api, "),
    ] {
        assert!(errors(bad).unwrap().contains(words), "{:?}", errors(bad));
    }
}

#[test]
fn a_route_for_any_host_does_not_open_the_proxy_to_every_name() {
    let desired = desired(&[&route("name: a", "hostnames: ['*.shop.test']"), &route("name: b", "rules: [{}]")]);
    let entrances = Entrances::new(&Router::new(desired.topology()), None, None);
    for host in ["www.shop.test", "any.gatelab.test"] {
        assert!(entrances.find(host, 80).is_some(), "{host}");
    }
    for (host, port) in [("other.test", 80), ("127.0.0.1", 80), ("www.shop.test", 81), ("evilshop.test", 80)] {
        assert!(entrances.find(host, port).is_none(), "{host}");
    }
}

#[test]
fn a_client_states_its_address_as_the_listener_expects() {
    let policy =
        format!("{ON_THE_GATEWAY}, proxyProtocol: {{}}, clientIPDetection: {{customHeader: {{name: x-real-ip}}}}");
    let desired = desired(&[&route("name: a", "hostnames: [a.test]"), &envoy("ClientTrafficPolicy", &policy)]);
    let address = [192, 0, 2, 7].into();
    let entrances = Entrances::new(&Router::new(desired.topology()), None, Some(address));
    let entrance = entrances.find("a.test", 80).unwrap();
    assert_eq!(entrance.headers, [("x-real-ip".into(), "192.0.2.7".into())]);
    assert_eq!(entrance.proxy_protocol, Some(address));
}

#[test]
fn a_token_has_an_audience_of_each_provider_of_its_issuer() {
    let provider = |audiences: &str| {
        format!(
            "{{name: p, issuer: 'https://id.test/', audiences: [{audiences}], remoteJWKS: {{uri: 'https://keys.test/k'}}}}"
        )
    };
    let jwt =
        format!("jwt: {{providers: [{}, {}, {}]}}", provider("shop, old"), provider("new, shop"), provider("admin"));
    let issuers = Issuers::of(&desired(&[&envoy("SecurityPolicy", &format!("{ON_THE_GATEWAY}, {jwt}"))]));
    let users = serde_json::from_value(json!({"ann": {"sub": "u-1", "groups": ["staff"]}})).unwrap();
    let claims = json!(issuers.0[0].claims("ann", &users, 100));
    assert_eq!(
        [&claims["aud"], &claims["sub"], &claims["groups"]],
        [&json!(["shop", "admin"]), &json!("u-1"), &json!(["staff"])]
    );
    assert_eq!(issuers.find("keys.test", 443, "/k").unwrap().1, Endpoint::KeySet);
    assert_eq!(issuers.find("id.test", 443, "/authorize").unwrap().1, Endpoint::Authorization);
}
