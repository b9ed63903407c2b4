//! What a good file resolves to.

use std::time::Duration;

use serde_json::{Value, json};

use super::{OPENING, action, probe, read, script, with_step};
use crate::model::k8s::{Object, ObjectRef};
use crate::model::pki::Authority;
use crate::model::stack::{Catalog, StackRequest};
use crate::scenario::{Action, Materials, features, load};

#[test]
fn every_built_in_scenario_loads_and_has_a_name_of_its_own() {
    let scenarios = load(&[], None).unwrap();
    let names: std::collections::HashSet<_> = scenarios.iter().map(|one| (&one.suite, &one.name)).collect();
    assert!(scenarios.len() >= 60 && names.len() == scenarios.len());
    for scenario in &scenarios {
        assert_eq!(scenario.needs_controller, scenario.suite != "resources", "{}", scenario.file);
        let alone = ["resources/gateway-class", "rate-limit/global"].contains(&&*scenario.id());
        assert_eq!(scenario.runs_alone, alone, "{}", scenario.file);
    }
}

#[test]
fn namespaces_are_filled_in_everywhere_and_other_variables_stay() {
    let step = "apply: {apiVersion: v1, kind: ConfigMap, metadata: {name: a, namespace: ${ns.logs}}, data: {a: '${ns} ${HOME}'}}
  - http: GET http://${ns}.test/${ns.shop}
    headers: {X-Version: 1.30, X-Home: ${ns}}
    expect: {body: {contains: ${ns.shop}}}";
    let script = script(step);
    assert_eq!(script.namespaces, ["lab", "lab-logs", "lab-shop"]);
    let Action::Apply(manifests) = &script.steps[1].action else { panic!() };
    assert_eq!((manifests[0].value.namespace(), manifests[0].value.text("/data/a")), ("lab-logs", "lab ${HOME}"));
    let request = probe(step).request(&Materials::default(), "id");
    assert_eq!(request.to_string(), "GET http://lab.test/lab-shop");
    assert_eq!(request.headers, [("X-Version".into(), "1.30".into()), ("X-Home".into(), "lab".into())]);
    let last = &script.steps[2];
    assert_eq!((last.line, last.text.as_str()), (10, "http: GET http://${ns}.test/${ns.shop}"));
    assert_eq!(last.expected, json!({"body": {"contains": "lab-shop"}}));
}

#[test]
fn an_object_is_found_where_the_scenario_put_it() {
    for (step, namespace) in [
        ("get: service/cart", "lab-shop"),
        ("get: Service/other", "lab"),
        ("get: Service/shop/other", "lab-shop"),
        ("{get: Service/other, namespace: ${ns.shop}}", "lab-shop"),
        ("{get: Service/other, namespace: envoy-gateway-system}", "envoy-gateway-system"),
        ("get: GatewayClass/eg", ""),
    ] {
        let Action::Get { object: ObjectRef { namespace: found, .. }, .. } = action(step) else { panic!() };
        assert_eq!(found, namespace, "{step}");
    }
}

#[test]
fn only_changes_outside_its_namespaces_make_a_scenario_run_alone() {
    let alone = |verb: &str, kind: &str, metadata: &str| {
        with_step(&format!("{verb}: {{apiVersion: v1, kind: {kind}, metadata: {metadata}}}\n  - get: Gateway/edge"))
            .unwrap()
            .runs_alone
    };
    assert!(alone("apply", "GatewayClass", "{name: a}"));
    assert!(alone("apply", "Namespace", "{name: a}"));
    assert!(alone("apply", "Secret", "{name: a, namespace: default}"));
    assert!(!alone("admit", "GatewayClass", "{name: a}"));
    assert!(!alone("apply", "Namespace", "{name: ${ns.a}}"));
    let configured = read(&format!("controller: {{logging: {{}}}}\n{OPENING}  - get: Gateway/edge")).unwrap();
    assert!(configured.runs_alone && configured.needs_controller);
}

#[test]
fn the_listener_decides_whether_grpc_uses_tls() {
    for (target, tls) in
        [("a:80", false), ("a:8443", true), ("a:443", true), ("grpc://a:8443", false), ("grpcs://a", true)]
    {
        let probe = probe(&format!("{{grpc: '{target}/a.B/C', expect: {{code: OK}}}}"));
        assert_eq!(probe.request(&Materials::default(), "id").tls.is_some(), tls, "{target}");
    }
}

#[test]
fn respond_reaches_the_backend_in_the_query() {
    let request = |respond: &str| {
        probe(&format!("{{http: 'http://a/x?q=1', respond: {respond}, expect: {{status: 200}}}}"))
            .request(&Materials::default(), "7")
    };
    assert_eq!(request("{delay: 9s}").to_string(), "GET http://a/x?q=1&delay=9000ms");
    assert!(request("{delay: 9s}").deadline > Duration::from_secs(9));
    assert_eq!(
        request("{failFirst: 2}").to_string(),
        "GET http://a/retry/x?q=1&uuid=7&succeedAfter=2&responseCode=503"
    );

    let route =
        "{apiVersion: v1, kind: HTTPRoute, metadata: {name: a}, spec: {rules: [{matches: [{path: {value: /x}}]}]}}";
    let elsewhere = with_step(&format!(
        "apply: {route}\n  - {{http: 'http://a/x', respond: {{failFirst: 2}}, expect: {{status: 404}}}}"
    ));
    assert!(elsewhere.err().unwrap().contains("only under /retry/"));
}

#[test]
fn each_authority_is_published_in_every_namespace() {
    let materials = script("get: Gateway/edge").materials(&Authority::new("sandbox").unwrap()).unwrap();
    let names: Vec<String> = materials.objects.iter().map(|object| ObjectRef::of(object).to_string()).collect();
    let maps = ["lab/staff-ca", "lab-shop/staff-ca", "lab/gatelab-ca", "lab-shop/gatelab-ca"]
        .map(|name| format!("ConfigMap/{name}"));
    assert_eq!(names, [&maps[..], &["Secret/lab/edge-cert".into(), "Secret/lab/staff".into()]].concat());
    assert_ne!(materials.objects[0]["data"], materials.objects[2]["data"]);
    let backends: Vec<_> =
        materials.backends.iter().map(|one| (one.ports[0].port, one.certificate.is_some())).collect();
    assert_eq!(backends, [(80, false), (80, false), (443, true)]);
}

#[test]
fn a_secret_stays_out_of_the_steps_that_are_reported() {
    let secret = "{apiVersion: v1, stringData: {key: hunter2}, kind: Secret, metadata: {name: a}}";
    let steps =
        format!("apply: {secret}\n  - admit: [{secret}]\n  - {{get: Secret/a, expect: {{data: {{key: hunter2}}}}}}");
    for step in script(&steps).steps {
        assert!(!format!("{} {}", step.text, step.expected).contains("hunter2"), "{}", step.text);
    }
}

#[test]
fn a_skip_names_the_kind_the_field_or_the_release() {
    let crd = |served: bool, rule: Value| {
        let rules = json!({"items": {"properties": rule}});
        let schema = json!({"properties": {"spec": {"properties": {"rules": rules}}}});
        json!({"spec": {"versions": [{"served": served, "schema": {"openAPIV3Schema": schema}}]}})
    };
    let reason = |name: &str, crd: Option<Value>, controller: &str, needed: bool| {
        let request = StackRequest { envoy_gateway: Some(controller.into()), ..StackRequest::default() };
        let stack = Catalog::built_in().unwrap().resolve(&request).unwrap();
        let crd = crd.unwrap_or_default();
        let served = crd["spec"]["versions"][0]["served"] == true;
        features::judge(features::find(name).unwrap(), served, &crd, &stack, needed).unwrap_or_default()
    };
    assert!(reason("ListenerSet", None, "1.9.0", true).ends_with("has no ListenerSet"));
    assert!(reason("TCPRoute", Some(crd(false, json!({}))), "1.9.0", true).ends_with("has no TCPRoute"));
    assert!(reason("HTTPRouteRetry", Some(crd(true, json!({}))), "1.9.0", true).contains("no spec.rules.retry"));
    assert_eq!(reason("HTTPRouteRetry", Some(crd(true, json!({"retry": {}}))), "1.9.0", true), "");
    assert!(reason("ListenerSet", Some(crd(true, json!({}))), "1.7.1", true).contains("Envoy Gateway v1.7.1 lacks"));
    assert_eq!(reason("ListenerSet", Some(crd(true, json!({}))), "1.7.1", false), "");
    let codes = |codes: Value| {
        let filters = json!({"properties": {"requestRedirect": {"properties": {"statusCode": {"enum": codes}}}}});
        reason("HTTPRoute307RedirectStatusCode", Some(crd(true, json!({"filters": filters}))), "1.9.0", true)
    };
    assert!(codes(json!([301, 302])).contains("statusCode=307") && codes(json!([307])).is_empty());
}

#[test]
fn only_what_echo_basic_cannot_do_needs_the_stand_in_servers() {
    for (step, needs) in [
        ("{http: GET http://a/, token: {claims: {}}, proxyProtocol: '::1', expect: {backend: web}}", false),
        ("{http: HEAD http://a/, expect: {status: 200}}", false),
        ("{http: HEAD http://a/, expect: {backend: {absent: true}}}", true),
        ("{http: GET http://a/, respond: {bodyBytes: 9}, expect: {status: 200}}", true),
        ("{websocket: 'ws://a/', expect: {status: 101}}", true),
        ("{udp: 'a:53', expect: {refused: true}}", true),
    ] {
        assert_eq!(super::script(step).needs_stubs(), needs, "{step}");
    }
}

#[test]
fn only_what_cannot_pass_by_it_shares_a_proxy() {
    let text = "name: a test
backends: {web: {}}
steps:
  - apply:
      - {apiVersion: gateway.networking.k8s.io/v1, kind: Gateway, metadata: {name: edge}, spec: {gatewayClassName: eg, listeners: [{name: a, port: 80, protocol: HTTP}]}}
      - {apiVersion: gateway.networking.k8s.io/v1, kind: HTTPRoute, metadata: {name: web}, spec: {parentRefs: [{name: edge}], rules: [{backendRefs: [{name: web, port: 80}]}]}}
  - status: HTTPRoute/web
    expect: {Accepted: true}
  - http: GET http://web.test/
    expect: {status: 200}
";
    let ports = |text: &str| read(text).unwrap().script("lab").unwrap().movable_ports();
    assert_eq!(ports(text), Some([80].into()));
    for (from, to) in [
        ("gatewayClassName: eg", "gatewayClassName: gee"),
        ("gatewayClassName: eg", "gatewayClassName: eg, addresses: []"),
        ("protocol: HTTP}", "protocol: HTTP}, {name: b, port: 10080, protocol: HTTP}"),
        ("protocol: HTTP}", "protocol: HTTP}, {name: b, port: 0, protocol: HTTP}"),
        ("[{name: edge}]", "[{name: edge, port: 81}]"),
        ("rules: [{", "rules: [{filters: [{type: RequestRedirect}], "),
        ("port: 80}]}]", "port: 80}, {name: other, port: 80}]}]"),
        ("status: HTTPRoute/web", "status: Gateway/edge"),
        ("web.test/", "web.test:81/"),
        ("{status: 200}", "{refused: true}"),
        ("{status: 200}", "{took: {max: 1s}}"),
        ("{status: 200}", "{status: 200}\n  - delete: Gateway/edge"),
        (
            "  - status",
            "  - apply: {apiVersion: gateway.envoyproxy.io/v1alpha1, kind: SecurityPolicy, metadata: {name: a}}\n  - status",
        ),
    ] {
        assert_eq!(ports(&text.replace(from, to)), None, "{to}");
    }
}
