//! Manifests and changes that are sound, and that are easy to take for faulty.

use serde_json::{Value, json};

use crate::common::{self, Lab, items};

fn object(kind: &str, name: &str, spec: Value) -> Value {
    let version = match kind {
        "Service" => "v1",
        "TCPRoute" | "UDPRoute" => "gateway.networking.k8s.io/v1alpha2",
        _ if kind.ends_with("Policy") || kind == "EnvoyProxy" => "gateway.envoyproxy.io/v1alpha1",
        _ => "gateway.networking.k8s.io/v1",
    };
    json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn gateway(listeners: Value) -> Value {
    object("Gateway", "edge", json!({"gatewayClassName": "eg", "listeners": listeners}))
}

/// A route on the listener of its own name.
fn route(kind: &str, name: &str, service: &str, port: u16) -> Value {
    let rules = json!([{"backendRefs": [{"name": service, "port": port}]}]);
    object(kind, name, json!({"parentRefs": [{"name": "edge", "sectionName": name}], "rules": rules}))
}

fn target(kind: &str, name: &str) -> Value {
    json!({"group": "gateway.networking.k8s.io", "kind": kind, "name": name})
}

fn write(lab: &Lab, file: &str, objects: &[Value]) {
    lab.write(file, objects.iter().map(|object| format!("---\n{object}\n")).collect::<String>());
}

/// The errors and warnings of a command that exits with `code`, as `code object`.
#[track_caller]
fn alarms(lab: &Lab, args: &[&str], code: i32) -> Vec<String> {
    let report = lab.report(&[args, &["--provider", "local"]].concat(), code);
    let all = items(&report["runs"]).iter().flat_map(|run| items(&run["findings"]));
    let alarms = all.filter(|it| it["severity"] != "note" && it["code"] != "deprecated");
    alarms.map(|it| format!("{} {}", it["code"].as_str().unwrap(), it["object"].as_str().unwrap_or("-"))).collect()
}

#[test]
fn one_port_serves_tcp_and_udp_unless_it_has_two_targets() {
    let Some(_turn) = common::cluster() else { return };
    let lab = Lab::new();
    let listeners = ["TCP", "UDP"].map(|it| json!({"name": it.to_lowercase(), "protocol": it, "port": 53}));
    let with_udp_at = |target: u16| {
        let ports =
            json!([{"name": "a", "port": 53}, {"name": "b", "port": 53, "targetPort": target, "protocol": "UDP"}]);
        let routes = [route("TCPRoute", "tcp", "dns", 53), route("UDPRoute", "udp", "dns", 53)];
        let others = [gateway(json!(listeners)), object("Service", "dns", json!({"ports": ports}))];
        write(&lab, "dns.yaml", &[routes, others].concat());
        alarms(&lab, &["check", "dns.yaml"], 0)
    };
    assert_eq!(with_udp_at(53), [""; 0]);
    assert_eq!(with_udp_at(5353), ["stand-in Service/default/dns"]);
}

#[test]
fn a_sound_folder_raises_no_alarm() {
    let Some(_turn) = common::cluster() else { return };
    let lab = Lab::new();
    let http = json!({"backendRefs": [{"name": "auth", "port": 80}], "headersToBackend": [":authority", "x-user"]});
    let staff = json!({"action": "Allow", "principal": {"headers": [{"name": "X-User", "values": ["staff"]}]}});
    let rules = json!({"defaultAction": "Deny", "rules": [staff]});
    let login = json!({"targetRefs": [target("HTTPRoute", "web")], "extAuth": {"http": http}, "authorization": rules});
    let container = json!({"container": {"volumeMounts": [{"name": "keys", "mountPath": "/keys"}]}});
    let proxy = json!({"provider": {"type": "Kubernetes", "kubernetes": {"envoyDeployment": container}}});
    let filter = json!({"name": "lua", "typed_config": {
        "@type": "type.googleapis.com/envoy.extensions.filters.http.lua.v3.Lua",
        "default_source_code": {"filename": "/keys/filter.lua"},
    }});
    let patch = json!({
        "type": "type.googleapis.com/envoy.config.listener.v3.Listener", "name": "default/edge/web",
        "operation": {"op": "add", "path": "/default_filter_chain/filters/0/typed_config/http_filters/0", "value": filter},
    });
    let patches = json!({"targetRef": target("Gateway", "edge"), "type": "JSONPatch", "jsonPatches": [patch]});
    let settings = json!({"apiVersion": "gateway.envoyproxy.io/v1alpha1", "kind": "EnvoyGateway", "extensionApis": {"enableEnvoyPatchPolicy": true}});
    let objects = [
        gateway(json!([{"name": "web", "protocol": "HTTP", "port": 80}])),
        route("HTTPRoute", "web", "shop", 80),
        object("SecurityPolicy", "login", login),
        object("EnvoyProxy", "with-keys", proxy),
        object("EnvoyPatchPolicy", "script", patches),
        settings,
    ];
    write(&lab, "app/all.yaml", &objects);
    lab.write("app/tsconfig.json", "{\n  \"strict\": true /* all checks */, 'a' b\n}\n");
    assert_eq!(alarms(&lab, &["check", "app"], 0), [""; 0]);
}

#[test]
fn a_policy_may_be_for_a_gateway_that_was_not_read() {
    let lab = Lab::new();
    let policy = object("ClientTrafficPolicy", "limits", json!({"targetRefs": [target("Gateway", "edge")]}));
    write(&lab, "app/policy.yaml", &[policy]);
    assert!(lab.run(&["render", "app"]).stdout.contains("name: limits"));
    lab.write("app/edge.yaml.j2", "apiVersion: gateway.networking.k8s.io/v1\nkind: HTTPRoute\n");
    assert!(!lab.run(&["render", "app"]).stdout.contains("name: limits"));
}

#[test]
fn a_grant_may_be_in_a_kustomization_that_was_not_fetched() {
    let Some(_turn) = common::cluster() else { return };
    let lab = Lab::new();
    let mut web = route("HTTPRoute", "web", "shop", 80);
    web["spec"]["rules"][0]["backendRefs"][0]["namespace"] = "shop".into();
    write(&lab, "edge.yaml", &[gateway(json!([{"name": "web", "protocol": "HTTP", "port": 80}])), web]);
    let elsewhere = json!({
        "apiVersion": "kustomize.toolkit.fluxcd.io/v1", "kind": "Kustomization", "metadata": {"name": "shop"},
        "spec": {"path": "./deploy", "sourceRef": {"kind": "OCIRepository", "name": "shop"}},
    });
    write(&lab, "shop.yaml", &[elsewhere]);
    assert_eq!(alarms(&lab, &["check", "edge.yaml"], 1), ["not-accepted HTTPRoute/default/web"]);
    assert_eq!(alarms(&lab, &["check", "edge.yaml", "shop.yaml"], 0).len(), 2);
}

#[test]
fn a_listeners_timeout_is_laid_at_the_clients_policy() {
    let Some(_turn) = common::cluster() else { return };
    let lab = Lab::new();
    let old =
        [gateway(json!([{"name": "web", "protocol": "HTTP", "port": 80}])), route("HTTPRoute", "web", "shop", 80)];
    let policy = |kind: &str, timeout: &str| {
        object(kind, "a", json!({"targetRefs": [target("Gateway", "edge")], "timeout": {"http": {timeout: "100s"}}}))
    };
    let new =
        [policy("BackendTrafficPolicy", "requestTimeout"), policy("ClientTrafficPolicy", "requestReceivedTimeout")];
    write(&lab, "old.yaml", &old);
    write(&lab, "new.yaml", &[old, new].concat());
    let alarms = alarms(&lab, &["diff", "old.yaml", "new.yaml"], 1);
    assert!(alarms.contains(&"config-changed ClientTrafficPolicy/default/a".into()), "{alarms:?}");
}

#[test]
fn an_extension_servers_filter_is_not_refused_and_an_edit_to_it_is_not_tested() {
    let Some(_turn) = common::cluster() else { return };
    let lab = Lab::new();
    let mut web = route("HTTPRoute", "web", "shop", 80);
    let filter = json!({"group": "shop.test", "kind": "Quota", "name": "web"});
    web["spec"]["rules"][0]["filters"] = json!([{"type": "ExtensionRef", "extensionRef": filter}]);
    let edge = gateway(json!([{"name": "web", "protocol": "HTTP", "port": 80}]));
    let objects = |kind: &str, limit: u32| {
        let manager = json!({"resources": [{"group": "shop.test", "version": "v1", "kind": kind}]});
        let settings = json!({"apiVersion": "gateway.envoyproxy.io/v1alpha1", "kind": "EnvoyGateway", "extensionManager": manager});
        let quota = json!({"apiVersion": "shop.test/v1", "kind": "Quota", "metadata": {"name": "web"}, "spec": {"limit": limit}});
        [edge.clone(), web.clone(), settings, quota]
    };
    write(&lab, "old.yaml", &objects("Quota", 1));
    write(&lab, "new.yaml", &objects("Quota", 2));
    write(&lab, "unknown.yaml", &objects("Other", 1));
    assert_eq!(alarms(&lab, &["check", "old.yaml"], 0), [""; 0]);
    assert_eq!(alarms(&lab, &["check", "unknown.yaml"], 1), ["not-accepted HTTPRoute/default/web"]);
    assert_eq!(alarms(&lab, &["diff", "old.yaml", "new.yaml"], 1), ["config-changed Quota/default/web"]);
}

#[test]
fn an_extension_servers_backend_gets_a_stand_in() {
    let Some(_turn) = common::cluster() else { return };
    let lab = Lab::new();
    let objects = |handled: &str, name: &str, size: u32| {
        let manager = json!({"backendResources": [{"group": "shop.test", "version": "v1", "kind": handled}]});
        let settings = json!({"apiVersion": "gateway.envoyproxy.io/v1alpha1", "kind": "EnvoyGateway", "extensionManager": manager});
        let mut web = route("HTTPRoute", "web", "shop", 80);
        web["spec"]["rules"][0]["backendRefs"][0] = json!({"group": "shop.test", "kind": "Pool", "name": name});
        let pool = json!({"apiVersion": "shop.test/v1", "kind": "Pool", "metadata": {"name": "small"}, "spec": {"size": size}});
        [gateway(json!([{"name": "web", "protocol": "HTTP", "port": 80}])), web, settings, pool]
    };
    write(&lab, "old.yaml", &objects("Pool", "small", 1));
    write(&lab, "resized.yaml", &objects("Pool", "small", 2));
    write(&lab, "moved.yaml", &objects("Pool", "large", 1));
    write(&lab, "unknown.yaml", &objects("Other", "small", 1));
    assert_eq!(alarms(&lab, &["check", "old.yaml"], 0), [""; 0]);
    assert_eq!(alarms(&lab, &["check", "unknown.yaml"], 1), ["not-accepted HTTPRoute/default/web"]);
    assert_eq!(alarms(&lab, &["diff", "old.yaml", "resized.yaml"], 1), ["config-changed Pool/default/small"]);
    lab.run(&["diff", "old.yaml", "moved.yaml"]).exits(1).says("pool-small-default -> pool-large-default");
}

#[test]
fn a_service_import_gets_a_stand_in_and_still_needs_its_grant() {
    let Some(_turn) = common::cluster() else { return };
    let lab = Lab::new();
    let edge = gateway(json!([{"name": "web", "protocol": "HTTP", "port": 80}]));
    let mut web = route("HTTPRoute", "web", "shop", 80);
    let import = json!({"group": "multicluster.x-k8s.io", "kind": "ServiceImport", "name": "shop"});
    let backend = &mut web["spec"]["rules"][0]["backendRefs"][0];
    backend.as_object_mut().unwrap().extend(import.as_object().unwrap().clone());
    backend["namespace"] = "far".into();
    let from = json!({"group": "gateway.networking.k8s.io", "kind": "HTTPRoute", "namespace": "default"});
    let grant = json!({
        "apiVersion": "gateway.networking.k8s.io/v1beta1", "kind": "ReferenceGrant",
        "metadata": {"name": "web", "namespace": "far"}, "spec": {"from": [from], "to": [import]},
    });
    write(&lab, "granted.yaml", &[edge.clone(), web.clone(), grant]);
    write(&lab, "refused.yaml", &[edge, web]);
    assert_eq!(alarms(&lab, &["check", "granted.yaml"], 0), [""; 0]);
    lab.run(&["check", "refused.yaml"]).exits(1).says("add a ReferenceGrant in the namespace far");
}

#[test]
fn a_change_is_not_charged_with_old_faults_in_new_words() {
    let Some(_turn) = common::cluster() else { return };
    let lab = Lab::new();
    let listeners = |names: &[&str]| {
        let listener = |name| json!({"name": name, "hostname": format!("{name}.test"), "protocol": "HTTP", "port": 80});
        gateway(names.iter().map(listener).collect())
    };
    let mut one_listener = target("Gateway", "edge");
    one_listener["sectionName"] = "web".into();
    let refused = object("ClientTrafficPolicy", "one", json!({"targetRefs": [one_listener]}));
    let unknown = object("ClientSettingsPolicy", "body", json!({"targetRef": target("Gateway", "edge")}));
    let web = route("HTTPRoute", "web", "shop", 80);
    write(&lab, "old.yaml", &[listeners(&["web", "b"]), web.clone(), refused.clone(), unknown]);
    write(&lab, "new.yaml", &[listeners(&["web", "b", "c"]), web, refused]);
    let alarms = alarms(&lab, &["diff", "old.yaml", "new.yaml", "--fail-on", "error"], 0);
    assert!(alarms.iter().all(|it| it.ends_with("Gateway/default/edge")), "{alarms:?}");
}
