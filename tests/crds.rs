//! `gatelab crds` on a real API server. A sandbox without a controller plays the user's cluster.

use crate::common::{self, Lab, findings, items};
use serde_json::Value;

const OBJECTS: &str = "
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: door}
spec: {gatewayClassName: eg, listeners: [{name: http, port: 8080, protocol: HTTP}]}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: books}
spec:
  parentRefs: [{name: door}]
  rules: [{backendRefs: [{name: books, port: 80}], retry: {attempts: 2}}]
---
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: EnvoyProxy
metadata: {name: tuned}
spec: {concurrency: 3}
";

/// Nothing runs it here. It is how a cluster says which controller it has.
const CONTROLLER: &str = "
apiVersion: apps/v1
kind: Deployment
metadata: {name: edge-controller, labels: {control-plane: envoy-gateway}}
spec:
  selector: {matchLabels: {app: edge}}
  template:
    metadata: {labels: {app: edge}}
    spec: {containers: [{name: envoy-gateway, image: 'envoyproxy/gateway:v1.8.3'}]}
";

const HTTP_ROUTES: &str = "httproutes.gateway.networking.k8s.io";

struct Own(Lab);

impl Own {
    fn kubectl(&self, args: &[&str]) -> String {
        self.0.kubectl("default", args).exits(0).stdout.clone()
    }

    fn apply(&self, text: &str) {
        self.0.write("objects.yaml", text);
        self.kubectl(&["create", "--validate=false", "-f", "objects.yaml"]);
    }

    #[track_caller]
    fn crds(&self, args: &str, code: i32) -> Value {
        let kubeconfig = self.0.kubeconfig("default").display().to_string();
        let args: Vec<&str> =
            ["crds"].into_iter().chain(args.split(' ')).chain(["--kubeconfig", &kubeconfig]).collect();
        self.0.report(&args, code)["runs"][0].take()
    }

    fn revisions(&self) -> String {
        let kinds = "crd,validatingadmissionpolicies,validatingadmissionpolicybindings";
        self.kubectl(&["get", kinds, "-o", "jsonpath={range .items[*]}{.metadata.name} {.metadata.generation} {.metadata.managedFields[?(@.operation=='Apply')].time};{end}"])
    }

    fn objects(&self) -> String {
        let fields = "jsonpath={range .items[*]}{.metadata.uid} {.metadata.generation} {.spec};{end}";
        self.kubectl(&["get", "gateways,httproutes,envoyproxies", "-o", fields])
    }

    fn managers(&self) -> String {
        self.kubectl(&["get", "crd", HTTP_ROUTES, "--show-managed-fields", "-o", "jsonpath={..manager}"])
    }
}

fn row<'a>(run: &'a Value, name: &str) -> &'a Value {
    items(&run["crds"]).iter().find(|row| row["name"] == name).unwrap_or_else(|| panic!("no {name} in {run:#}"))
}

fn objects_of(run: &Value, code: &str) -> Vec<String> {
    let mut objects: Vec<String> = findings(run, code).iter().map(|it| it["object"].as_str().unwrap().into()).collect();
    objects.sort();
    objects
}

#[test]
fn crds_are_checked_and_upgraded_without_touching_what_is_stored() {
    let Some(_turn) = common::cluster() else { return };
    let own = Own(Lab::new());
    own.0.run(&["up", "--no-controller", "--envoy-gateway", "1.7.1"]).exits(0);
    own.apply(&format!("{OBJECTS}---{CONTROLLER}"));
    let rename = r#"[{"op": "replace", "path": "/metadata/managedFields/0/manager", "value": "helm"}]"#;
    own.kubectl(&["patch", "crd", HTTP_ROUTES, "--type=json", "-p", rename]);
    assert!(!own.managers().contains("gatelab"));
    let (revisions, objects) = (own.revisions(), own.objects());

    let check = own.crds("check", 1);
    assert_eq!(
        objects_of(&check, "missing-crd"),
        ["gateway.networking.k8s.io/v1/ListenerSet", "gateway.networking.k8s.io/v1/TLSRoute"]
    );
    assert_eq!([&check["stack"]["envoyGateway"], &check["stack"]["gatewayApi"]], ["v1.8.3", "v1.4.1"]);
    let newer = own.crds("check --envoy-gateway 1.9.0", 0);
    assert_eq!(row(&newer, "gateway.networking.k8s.io/v1 TCPRoute")["state"], "absent");

    let pruning = own.crds("install --channel standard", 1);
    assert_eq!(objects_of(&pruning, "field-pruned"), ["HTTPRoute/default/books"]);
    assert_eq!(findings(&pruning, "field-pruned")[0]["field"], "spec.rules[0].retry");
    let dry = own.crds("install --dry-run", 0);
    assert_eq!(row(&dry, "listenersets.gateway.networking.k8s.io")["state"], "would be added");
    assert_eq!(row(&dry, HTTP_ROUTES)["state"], "would be changed");
    assert_eq!(own.revisions(), revisions, "a check, a refusal or a dry run changed the cluster");

    let install = own.crds("install", 0);
    assert_eq!(row(&install, "envoyproxies.gateway.envoyproxy.io")["state"], "changed");
    assert_eq!(
        objects_of(&install, "left-behind"),
        ["CustomResourceDefinition/xlistenersets.gateway.networking.x-k8s.io"]
    );
    assert_eq!(own.objects(), objects);
    assert!(own.managers().contains("gatelab"));
    let revisions = own.revisions();
    assert!(revisions.contains("xlistenersets"));

    // Not all of this is refused, yet none of it goes in.
    let downgrade = own.crds("install --gateway-api 1.4.1", 1);
    assert_eq!(findings(&downgrade, "policy-denied").len(), 1);
    assert_eq!(row(&downgrade, "xmeshes.gateway.networking.x-k8s.io")["state"], "would be changed");
    let again = own.crds("install", 0);
    assert!(items(&again["crds"]).iter().all(|row| row["state"] == "unchanged"), "{again:#}");
    assert_eq!(own.revisions(), revisions);
    let mixed = own.crds("check", 0)["facts"].to_string();
    assert!(mixed.contains("mixed: Gateway API v1.4.1 experimental for xlistenersets"), "{mixed}");

    // The remedy works at once, although the server enforces a deleted policy for some seconds more.
    let policy = "safe-upgrades.gateway.networking.k8s.io";
    own.kubectl(&["delete", "validatingadmissionpolicybinding,validatingadmissionpolicy", policy]);
    let downgrade = own.crds("install --gateway-api 1.4.1", 1);
    assert_eq!(objects_of(&downgrade, "policy-denied"), [""; 0]);
    assert_eq!(
        objects_of(&downgrade, "stored-version"),
        ["CustomResourceDefinition/tlsroutes.gateway.networking.k8s.io"]
    );

    let kubeconfig = own.0.kubeconfig("default").display().to_string();
    let run = own.0.run(&["run", "cors", "--kubeconfig", &kubeconfig, "--envoy-gateway", "1.9"]);
    run.exits(2).says("the cluster has v1.8.3");
}

#[test]
fn the_cluster_is_never_taken_from_the_environment() {
    let lab = Lab::new();
    let ran: common::Ran =
        lab.command(&["crds", "install"]).env("KUBECONFIG", lab.path("own")).output().unwrap().into();
    ran.exits(2).says("--kubeconfig");
    lab.run(&["crds", "check", "--kubeconfig", "absent.yaml"]).exits(2).says("absent.yaml");
}
