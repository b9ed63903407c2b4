//! The kind provider, on a real engine. A cluster costs a minute, so one of them serves most of the checks.

use crate::diff::{CORS, SHOP, paid_elsewhere, table};

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use crate::common::{self, Lab, Ran, eventually, findings, items, project};
use serde_json::Value;

const ECHO_IMAGE: &str = "registry.k8s.io/gateway-api/echo-basic:v1.6.0-dev.3";

/// An engine may hold other clusters, so each test has a name of its own.
fn unique(name: &str) -> String {
    format!("{name}-{}", std::process::id())
}

fn docker(args: &[&str]) -> Ran {
    Command::new("docker").args(args).output().unwrap().into()
}

fn nodes(sandbox: &str) -> Vec<String> {
    let label = format!("label=io.x-k8s.kind.cluster=gatelab-{sandbox}");
    let listing = docker(&["ps", "--all", "--filter", &label, "--format", "{{.Names}}"]);
    listing.exits(0).stdout.lines().map(Into::into).collect()
}

/// A gatelab at work, which a test disturbs at a chosen point.
struct Running {
    child: Child,
    progress: PathBuf,
}

impl Running {
    fn until(lab: &Lab, args: &[&str], progress_says: &str) -> Self {
        let progress = lab.path("progress");
        let mut command = lab.command(&[&["-v"], args].concat());
        let mut child = command.stdout(Stdio::piped()).stderr(fs::File::create(&progress).unwrap()).spawn().unwrap();
        eventually(progress_says, || {
            let said = fs::read_to_string(&progress).unwrap();
            said.contains(progress_says) || child.try_wait().unwrap().is_some_and(|_| panic!("it ended early:\n{said}"))
        });
        Self { child, progress }
    }

    fn signal(self, signal: &str) -> Ran {
        assert!(Command::new("kill").args([signal, &self.child.id().to_string()]).status().unwrap().success());
        self.end()
    }

    fn end(self) -> Ran {
        let ran = Ran::from(self.child.wait_with_output().unwrap());
        Ran { stderr: fs::read_to_string(self.progress).unwrap(), ..ran }
    }
}

#[test]
fn the_four_suites_pass_and_a_diff_fails_on_one_cluster() {
    let Some(_turn) = common::kind() else { return };
    let (lab, name) = (Lab::new(), unique("four"));
    lab.run(&["up", &name, "--provider", "kind"]).exits(0);
    let report = lab.report(&["run", "tls-passthrough", "cors", "grpc", "cross-namespace", "--sandbox", &name], 0);
    let scenarios = items(&report["runs"][0]["scenarios"]);
    assert_eq!(report["runs"][0]["stack"]["provider"], "kind");
    assert!(scenarios.len() > 10 && scenarios.iter().all(|scenario| scenario["outcome"] == "pass"), "{scenarios:#?}");

    lab.write("old/shop.yaml", SHOP);
    lab.write("new/shop.yaml", paid_elsewhere());
    lab.write("new/cors.yaml", CORS);
    lab.run(&["diff", "old", "new", "--sandbox", &name])
        .exits(1)
        .says("401 -> 200 from admin")
        .says("cart -> payments");
}

#[test]
#[ignore = "slow"]
fn a_cluster_from_up_to_down_and_a_second_from_its_saved_crds() {
    let Some(_turn) = common::kind() else { return };
    let (lab, name) = (Lab::new(), unique("shared"));
    let cache = lab.cache_without_snapshots();
    let first = up(&lab, &name, &cache, "single-node");
    lab.run(&["status", &name]).exits(0).says("running").says("kind");
    assert_eq!(fs::metadata(lab.kubeconfig(&name)).unwrap().mode() & 0o077, 0);

    another_gatelab_leaves_it_alone(&name);
    the_api_server_trusts_the_controllers_webhook(&lab, &name);
    a_gateway_that_has_answered_is_not_taken_for_unprogrammed(&lab, &name);
    its_verdicts_equal_locals(&lab, &name);
    diff_catches_every_edit(&lab, &name);
    named_by_kubeconfig_it_is_left_as_it_was(&lab, &name);
    its_gateways_can_be_reached_and_their_logs_read(&lab, &name);
    without_stand_in_servers_it_still_runs_what_needs_none(&lab, &name);
    stand_in_servers_that_die_end_the_run_and_are_there_for_the_next(&lab, &name);
    a_controller_that_dies_is_a_finding(&lab, &name);
    an_api_server_that_dies_ends_the_run(&lab, &name);

    let volume = docker(&["inspect", "--format", "{{range .Mounts}}{{.Name}}{{end}}", &nodes(&name)[0]]);
    lab.run(&["down", &name]).exits(0);
    assert_eq!(nodes(&name), [""; 0]);
    docker(&["volume", "inspect", volume.exits(0).stdout.trim()]).exits(1);

    let second = up(&lab, &name, &cache, "multi-node");
    assert!(first.crds.split(' ').count() > 20 && first.crds == second.crds, "the CRDs were installed anew");
    assert_ne!(first.authority, second.authority);
    assert_eq!(nodes(&name).len(), 3);
    let checked = lab.report(&["check", &project("tests/fixtures/check/passthrough.yaml"), "--sandbox", &name], 0);
    assert_eq!(checked["runs"][0]["probes"][0]["backend"], "safe");
}

/// What a cluster may share with an earlier one, and what it must not.
struct Identity {
    crds: String,
    authority: String,
}

fn up(lab: &Lab, name: &str, cache: &Path, preset: &str) -> Identity {
    let mut command = lab.command(&["up", name, "--provider", "kind", "--kind-config", preset]);
    Ran::from(command.env("GATELAB_CACHE", cache).output().unwrap()).exits(0);
    let get = |what: &[&str]| lab.kubectl(name, &[&["get"], what].concat()).exits(0).stdout.clone();
    let kinds = "crds,validatingadmissionpolicies,validatingadmissionpolicybindings";
    Identity {
        crds: get(&[kinds, "--output=jsonpath={.items[*].metadata.uid}"]),
        authority: get(&["--namespace=kube-system", "configmap/kube-root-ca.crt", "--output=jsonpath={.data}"]),
    }
}

fn another_gatelab_leaves_it_alone(name: &str) {
    Lab::new().run(&["up", name, "--provider", "kind"]).exits(2).says("exists already");
    assert_eq!(nodes(name).len(), 1);
}

/// The webhook tells each proxy its node's zone, and nothing reports that it could not be called.
fn the_api_server_trusts_the_controllers_webhook(lab: &Lab, name: &str) {
    let kubectl = |line: &str| lab.kubectl(name, &Vec::from_iter(line.split(' '))).exits(0).stdout.clone();
    kubectl("label nodes --all topology.kubernetes.io/zone=north");
    let spec = "{gatewayClassName: eg, listeners: [{name: http, protocol: HTTP, port: 80}]}";
    let head = "apiVersion: gateway.networking.k8s.io/v1\nkind: Gateway\nmetadata: {name: zoned}";
    lab.write("zoned.yaml", format!("{head}\nspec: {spec}"));
    kubectl("apply --filename zoned.yaml");
    let zones = r"get pods --all-namespaces --output=jsonpath={..annotations.topology\.kubernetes\.io/zone}";
    eventually("the proxy has a zone", || kubectl(zones).contains("north"));
    kubectl("delete --filename zoned.yaml");
    kubectl("label nodes --all topology.kubernetes.io/zone-");
}

/// The first request can be answered before the kubelet has reported the proxy as ready.
fn a_gateway_that_has_answered_is_not_taken_for_unprogrammed(lab: &Lab, name: &str) {
    let scenario = project("tests/fixtures/kind/unprogrammed.yaml");
    let report = lab.report(&["run", &scenario, "--sandbox", name, "--timeout", "2s", "--repeat", "3"], 1);
    assert!(items(&report["runs"][0]["scenarios"]).iter().all(|it| it["outcome"] == "fail"), "{report}");
}

fn its_verdicts_equal_locals(lab: &Lab, name: &str) {
    let verdicts = |report: &Value| -> BTreeMap<String, Value> {
        let scenarios = items(&report["runs"][0]["scenarios"]).iter();
        scenarios.map(|it| (format!("{} {}", it["suite"], it["name"]), it["outcome"].clone())).collect()
    };
    // This is the limit of a shell on macOS. It is the hard limit too, so gatelab cannot raise it.
    let gatelab = lab.command(&["run", "--sandbox", name, "--json", "-"]);
    let mut command = Command::new("sh");
    command.args(["-c", r#"ulimit -n 256 && exec "$@""#, "sh"]).arg(gatelab.get_program()).args(gatelab.get_args());
    command.envs(gatelab.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let on_kind: Value = serde_json::from_str(&Ran::from(command.output().unwrap()).exits(0).stdout).unwrap();
    assert_eq!(on_kind["runs"][0]["stack"]["provider"], "kind");
    assert!(verdicts(&on_kind).len() >= 60 && verdicts(&on_kind).values().all(|outcome| outcome == "pass"));

    let own = project("tests/fixtures/kind/verdicts");
    let on_kind = verdicts(&lab.report(&["run", &own, "--sandbox", name], 1));
    for (scenario, outcome) in &on_kind {
        assert_eq!(outcome, if scenario.contains("wrongly") { "fail" } else { "pass" }, "{scenario}");
    }
    assert_eq!(on_kind, verdicts(&lab.report(&["run", &own], 1)));
}

fn diff_catches_every_edit(lab: &Lab, name: &str) {
    table::write(lab).holds(&lab.report(&["diff", "before.yaml", "after.yaml", "--sandbox", name], 1));
    eventually("its namespace is gone", || {
        !lab.kubectl(name, &["get", "namespaces"]).stdout.contains("gatelab-stand-in")
    });
}

fn named_by_kubeconfig_it_is_left_as_it_was(lab: &Lab, name: &str) {
    let inventory = || {
        let kinds = "namespaces,gatewayclasses,envoyproxies";
        let listing = lab.kubectl(name, &["get", kinds, "--all-namespaces", "-l", "!gatelab/scenario", "-o", "name"]);
        listing.exits(0).stdout.clone()
    };
    // On a cluster of the user's, backends are upstream's echo image, which gatelab does not load there.
    let copy = r#"! docker image inspect "$0" || docker save "$0" | docker exec -i "$1" ctr -n k8s.io images import -"#;
    Ran::from(Command::new("sh").args(["-c", copy, ECHO_IMAGE, &nodes(name)[0]]).output().unwrap()).exits(0);
    let before = inventory();
    let report = lab.report(&["run", "cors/preflight", "--kubeconfig", lab.kubeconfig(name).to_str().unwrap()], 0);
    assert_eq!(report["runs"][0]["stack"]["provider"], "existing");
    assert_eq!(inventory(), before);
}

fn its_gateways_can_be_reached_and_their_logs_read(lab: &Lab, name: &str) {
    lab.kubectl(name, &["apply", "-f", &project("tests/fixtures/local/door.yaml")]).exits(0);
    lab.kubectl(name, &["wait", "--for=condition=Programmed", "gateway/door", "--timeout=120s"]).exits(0);
    let mut forward =
        lab.command(&["forward", name, "--gateway", "default/door"]).stdout(Stdio::piped()).spawn().unwrap();
    let line = BufReader::new(forward.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    eventually("the route answers", || {
        let mut stream = TcpStream::connect(line.split(' ').next().unwrap()).unwrap();
        stream.write_all(b"GET / HTTP/1.1\r\nHost: door.test\r\n\r\n").unwrap();
        let mut start = [0; 12];
        stream.read_exact(&mut start).is_ok() && &start == b"HTTP/1.1 301"
    });
    forward.kill().unwrap();
    forward.wait().unwrap();
    eventually("the proxy logs it", || lab.run(&["logs", name, "--of", "proxies"]).stdout.contains("door.test"));
    lab.run(&["logs", name, "--of", "controller"]).exits(0).says("reconciling gateways");
    lab.run(&["logs", name, "--of", "etcd"]).exits(0).says("ready to serve client requests");
}

/// Starts a run that waits for something that never comes, and ends a program in the node under it.
fn kill_in_mid_run(lab: &Lab, name: &str, script: &str) -> Ran {
    let scenario = project("tests/fixtures/kind/endless.yaml");
    let running = Running::until(lab, &["run", &scenario, "--sandbox", name, "--json", "-"], "scenarios");
    eventually("the scenario waits", || lab.kubectl(name, &["get", "-A", "configmaps"]).stdout.contains("waiting"));
    docker(&["exec", &nodes(name)[0], "sh", "-c", script]).exits(0);
    running.end()
}

/// With the mark gone from its folder, the sandbox is as an earlier gatelab made it.
fn without_stand_in_servers_it_still_runs_what_needs_none(lab: &Lab, name: &str) {
    let mark = lab.kubeconfig(name).with_file_name("stubs");
    fs::remove_file(&mark).unwrap();
    let report = lab.report(&["run", "security/jwt", "grpc/methods", "--sandbox", name], 0);
    let [locked, plain] = [0, 1].map(|index| &report["runs"][0]["scenarios"][index]);
    assert_eq!([&locked["outcome"], &plain["outcome"]], ["skip", "pass"]);
    assert!(locked["reason"].as_str().unwrap().contains("stand-in servers"), "{locked}");
    fs::write(mark, "").unwrap();
}

fn stand_in_servers_that_die_end_the_run_and_are_there_for_the_next(lab: &Lab, name: &str) {
    kill_in_mid_run(lab, name, "kill -KILL $(pidof gatelab)").exits(3).says("the stand-in servers have ended");
    eventually("the scenario is gone", || !lab.kubectl(name, &["get", "-A", "configmaps"]).stdout.contains("waiting"));
    lab.run(&["run", "security/jwt", "--sandbox", name]).exits(0);
}

fn a_controller_that_dies_is_a_finding(lab: &Lab, name: &str) {
    let ran = kill_in_mid_run(lab, name, "kill -KILL $(pidof envoy-gateway)");
    let report: Value = serde_json::from_str(&ran.exits(1).stdout).unwrap();
    let crash = findings(&report["runs"][0], "controller-crashed")[0]["message"].as_str().unwrap();
    assert!(crash.contains("exit code 137") && crash.contains("runner"), "{crash}");
    eventually("the scenario is gone", || !lab.kubectl(name, &["get", "-A", "configmaps"]).stdout.contains("waiting"));
}

fn an_api_server_that_dies_ends_the_run(lab: &Lab, name: &str) {
    let script = "rm /etc/kubernetes/manifests/kube-apiserver.yaml; kill -KILL $(pidof kube-apiserver)";
    kill_in_mid_run(lab, name, script).exits(3).says("the API server has stopped. Its log ends:");
}

#[test]
#[ignore = "slow"]
fn a_preloaded_node_image_is_taken_and_nothing_is_copied() {
    let Some(_turn) = common::kind() else { return };
    let (lab, containers) = (Lab::new(), || docker(&["ps", "--all", "--quiet"]).stdout);
    let before = containers();
    let fetched = lab.run(&["cache", "fetch", "--preload"]);
    let image = fetched.exits(0).stdout.lines().last().unwrap();
    let ran = lab.run(&["-v", "run", "cors", "--provider", "kind"]);
    docker(&["rmi", image]).exits(0);
    ran.exits(0).says(&format!("Ensuring node image ({image})"));
    assert!(image.starts_with("gatelab.invalid/node:") && !ran.stderr.contains("loaded missing"), "{}", ran.all());
    assert!(!ran.stderr.contains("not unpacked"), "{}", ran.stderr);
    assert_eq!(containers(), before);
}

#[test]
fn a_signal_while_the_cluster_is_made_leaves_no_container() {
    let Some(_turn) = common::kind() else { return };
    let (lab, name) = (Lab::new(), unique("signal"));
    let up = ["up", &name, "--provider", "kind"];
    Running::until(&lab, &up, "Preparing nodes").signal("-INT").exits(130);
    assert_eq!(nodes(&name), [""; 0]);
    lab.run(&["status", &name]).exits(2);

    Running::until(&lab, &up, "Starting control-plane").signal("-KILL");
    assert_eq!(nodes(&name).len(), 1);
    lab.run(&["down"]).exits(0).says(&format!("removed {name}"));
    assert_eq!(nodes(&name), [""; 0]);
}

#[test]
#[ignore = "slow, and it stops the engine, so it needs the private one of ./dev test --full"]
fn an_import_that_fails_and_an_engine_that_dies() {
    let [control, registry] = ["GATELAB_TEST_ENGINE", "GATELAB_TEST_REGISTRY"].map(|name| std::env::var(name).unwrap());
    let Some(_turn) = common::kind() else { return };
    let (lab, name) = (Lab::new(), unique("engine"));
    lab.run(&["up", &name, "--provider", "kind"]).exits(0);
    an_image_that_cannot_be_copied_is_pulled_by_the_node(&lab, &name, &registry);

    let engine = |verb: &str| assert!(Command::new(&control).arg(verb).status().unwrap().success());
    let scenario = project("tests/fixtures/kind/endless.yaml");
    let running = Running::until(&lab, &["run", &scenario, "--sandbox", &name], "scenarios");
    engine("stop");
    let (ran, status, early) = (running.end(), lab.run(&["status", &name]), lab.run(&["down", &name]));
    engine("start");
    ran.exits(3).says("the Docker engine at");
    status.exits(3).says("unreachable");
    early.exits(3).says("start Docker");
    lab.run(&["down", &name]).exits(0);
    assert_eq!(nodes(&name), [""; 0]);
}

fn an_image_that_cannot_be_copied_is_pulled_by_the_node(lab: &Lab, name: &str, registry: &str) {
    let node = &nodes(name)[0];
    docker(&["cp", registry, &format!("{node}:/usr/bin/")]).exits(0);
    docker(&["exec", node, "sh", "-ec", include_str!("fixtures/kind/break-import.sh")]).exits(0);
    // This scenario restarts the controller, which is when its images are looked for again.
    let scenario = project("tests/fixtures/kind/verdicts/gateway-namespace.yaml");
    let run = ["run", &scenario, "--sandbox", name];
    lab.run(&run).exits(3).says("content digest not found").says("without --offline");
    lab.run(&[&run[..], &["--offline=false"]].concat()).exits(0).says("as it could not be copied there");
}

#[test]
fn what_kind_cannot_start_from_is_named_before_any_node_is_made() {
    let Some(_turn) = common::kind() else { return };
    let (lab, name) = (Lab::new(), unique("refused"));
    let up = |more: &[&str]| lab.run(&[&["up", &name, "--provider", "kind"], more].concat());
    lab.write("typo.yaml", "kind: Cluster\napiVersion: kind.x-k8s.io/v1alpha4\nnodez: []\n");
    up(&["--kind-config", "typo.yaml"]).exits(2).says("typo.yaml").says("line 3").says("nodez");
    up(&["--kind-config", "many-nodes"]).exits(2).says("single-node, multi-node");
    up(&["--node-image", "gatelab.test/absent:v1"]).exits(3).says("docker pull gatelab.test/absent:v1");
    assert_eq!(nodes(&name), [""; 0]);

    lab.run(&["doctor", "--provider", "kind"]).exits(0).says("can run");
    lab.run(&["doctor", "--provider", "kind", "--node-image", "gatelab.test/absent:v1"]).exits(3).says("docker pull");
}

#[test]
fn without_an_engine_kind_fails_with_the_remedy_and_auto_means_local() {
    let Some(_turn) = common::cluster() else { return };
    let lab = Lab::new();
    let engine = format!("unix://{}", lab.path("no-engine").display());
    let run = |args: &[&str]| Ran::from(lab.command(args).env("DOCKER_HOST", &engine).output().unwrap());
    run(&["run", "cors", "--provider", "kind"]).exits(3).says("--provider local");
    run(&["doctor", "--provider", "kind"]).exits(3).says("problem").says("--provider local");
    run(&["doctor", "--provider", "auto"]).exits(0).says("on the local provider");

    let mut empty = lab.command(&["doctor"]);
    Ran::from(empty.env("GATELAB_CACHE", lab.path("empty")).output().unwrap()).exits(3).says("cache add etcd");
}
