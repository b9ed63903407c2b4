//! The local provider, and the commands for a sandbox that stays.

#![cfg(target_os = "linux")]

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use crate::common::{self, Lab, Ran, eventually, findings, items, project};

const NOBODY: u32 = 65534;

fn envoys(lab: &Lab) -> Vec<i32> {
    lab.processes().into_iter().filter(|(_, line)| line.starts_with("/envoy ")).map(|(id, _)| id).collect()
}

/// The first line of the answer to a request on a loopback port; empty if the connection is closed.
fn answer(port: &str) -> String {
    let mut stream = TcpStream::connect(format!("127.0.0.1:{port}")).unwrap();
    stream.write_all(b"GET / HTTP/1.1\r\nHost: door.test\r\nConnection: close\r\n\r\n").unwrap();
    let mut text = String::new();
    stream.read_to_string(&mut text).map_or(String::new(), |_| text.lines().next().unwrap_or_default().into())
}

#[test]
fn a_sandbox_stays_and_its_proxies_follow_their_deployments() {
    let Some(_turn) = common::cluster() else { return };
    let lab = Lab::new();
    lab.run(&["up"]).exits(0);
    lab.run(&["up", "second", "--no-controller"]).exits(0);
    assert_eq!(lab.run(&["status"]).exits(0).stdout.matches("running").count(), 2);
    lab.run(&["run", "cors", "--sandbox", "default", "--envoy-gateway", "1.8"]).exits(2).says("--envoy-gateway");

    let kubeconfig = lab.kubeconfig("default");
    for path in [&kubeconfig, kubeconfig.parent().unwrap()] {
        assert_eq!(fs::metadata(path).unwrap().mode() & 0o077, 0, "{path:?} is open to others");
    }
    assert!(fs::read_to_string(&kubeconfig).unwrap().contains("https://127.0.0.1:"));
    lab.kubectl("default", &["--token=wrong", "get", "--raw=/api"]).exits(1).says("logged in");

    let door = project("tests/fixtures/local/door.yaml");
    lab.kubectl("default", &["apply", "-f", &door]).exits(0);
    lab.kubectl("default", &["wait", "--for=condition=Programmed", "gateway/door", "--timeout=120s"]).exits(0);
    lab.kubectl("second", &["get", "gateway/door"]).exits(1).says("NotFound");
    let mut forward = lab.command(&["forward", "--port", "80"]).stdout(Stdio::piped()).spawn().unwrap();
    let line = BufReader::new(forward.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let port = line.strip_prefix("127.0.0.1:").unwrap().strip_suffix(" -> default/door:80").unwrap();
    eventually("the route answers", || answer(port).starts_with("HTTP/1.1 301"));
    eventually("the proxy logs it", || lab.run(&["logs", "--of", "proxies"]).stdout.contains("door.test"));

    let first = envoys(&lab);
    assert_eq!(first.len(), 1);
    lab.kubectl("default", &["rollout", "restart", "deployment", "-n", "envoy-gateway-system"]).exits(0);
    eventually("the proxy is replaced", || matches!(envoys(&lab)[..], [only] if only != first[0]));
    eventually("the new proxy answers", || answer(port).starts_with("HTTP/1.1 301"));
    lab.kubectl("default", &["delete", "-f", &door]).exits(0);
    eventually("the proxy is stopped", || envoys(&lab).is_empty());

    lab.run(&["run", "cors", "--sandbox", "default"]).exits(0);
    assert_eq!(lab.kubectl("default", &["get", "namespaces", "-l", "gatelab/scenario", "-o", "name"]).stdout, "");

    lab.run(&["down"]).exits(0);
    assert_eq!(forward.wait().unwrap().code().map(|code| code != 0), Some(true));
    lab.run(&["status", "second"]).exits(0);
    lab.run(&["down", "second"]).exits(0);
    assert_eq!(lab.processes(), []);
    assert!(!kubeconfig.exists());
}

#[test]
fn the_api_server_takes_a_stand_ins_service_for_one_of_its_own() {
    let Some(_turn) = common::cluster() else { return };
    let lab = Lab::new();
    lab.run(&["check", &project("scripts/benchmark/route.yaml"), "--keep"]).exits(0);
    let kubectl = |line: &str| lab.kubectl("default", &Vec::from_iter(line.split(' ')));
    // An update validates the whole object.
    kubectl("label service/backend endpointslice/backend tried=yes").exits(0);
    let address = kubectl("get service/backend --output=jsonpath={.spec.clusterIP}").stdout;
    let twin = format!("create service clusterip twin --tcp=80 --clusterip={address}");
    kubectl(&twin).exits(1).says("already allocated");
    kubectl("delete service/backend").exits(0);
    kubectl(&twin).exits(0);
}

#[test]
fn scenarios_pass_for_an_ordinary_user_with_no_other_program() {
    let Some(_turn) = common::cluster() else { return };
    let lab = Lab::new();
    let is_root = fs::metadata(lab.path("")).unwrap().uid() == 0;
    let mut program: PathBuf = env!("CARGO_BIN_EXE_gatelab").into();
    let mut cache: PathBuf = std::env::var_os("GATELAB_CACHE").unwrap().into();
    if is_root {
        // Root's own folders are closed to others, so the other user gets copies.
        let fetched = lab.run(&["cache", "fetch", "--provider", "local"]);
        let programs =
            fetched.exits(0).stdout.lines().skip(1).map(|line| format!("programs/{}", line.replace(' ', "/")));
        fs::create_dir(lab.path("cache")).unwrap();
        let mut copy = Command::new("cp");
        copy.current_dir(&cache).args(["-a", "--parents", "manifests"]).args(programs).arg(lab.path("cache"));
        assert!(copy.status().unwrap().success());
        fs::copy(&program, lab.path("gatelab")).unwrap();
        program = lab.path("gatelab");
        cache = lab.path("cache");
        assert!(Command::new("chmod").args(["-R", "a+rX"]).arg(&cache).status().unwrap().success());
        fs::set_permissions(lab.path(""), fs::Permissions::from_mode(0o777)).unwrap();
    }
    let mut command = Command::new(&program);
    command.env_clear().env("HOME", lab.path("")).env("PATH", "/nowhere").env("GATELAB_CACHE", &cache);
    if is_root {
        command.uid(NOBODY).gid(NOBODY);
    }
    command.current_dir(lab.path("")).args(["run", "--offline", "tls-passthrough/sni", "grpc/methods"]);
    Ran::from(command.output().unwrap()).exits(0).says("provider: local");
}

#[test]
fn a_proxy_runs_the_envoy_that_its_deployment_names() {
    let Some(_turn) = common::cluster() else { return };
    let lab = Lab::new();
    let pinned = |version: &str| {
        let scenario = fs::read_to_string(project("tests/fixtures/local/pinned-envoy.yaml")).unwrap();
        lab.write("pinned.yaml", scenario.replace("VERSION", version));
        lab.run(&["run", "pinned.yaml", "--sandbox", "default", "--keep", "--json", "-"])
    };
    let report: serde_json::Value = serde_json::from_str(&pinned("v1.38.3").exits(0).stdout).unwrap();
    assert!(report["runs"][0]["stack"]["envoy"].as_str().unwrap().contains("1.38.3"), "{report:#}");
    pinned("v1.99.0").exits(3).says("envoy v1.99.0 is missing");
}

#[test]
fn without_user_namespaces_the_error_names_the_way_out() {
    let Some(_turn) = common::cluster() else { return };
    let lab = Lab::new();
    // The limit belongs to the namespace that `unshare` makes, not to the machine.
    let script = "echo 0 > /proc/sys/user/max_user_namespaces && exec \"$@\"";
    let gatelab = lab.command(&["run", "cors"]);
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "sh", "-c", script, "sh"]).arg(gatelab.get_program()).args(gatelab.get_args());
    command.envs(gatelab.get_envs().map(|(name, value)| (name, value.unwrap())));
    Ran::from(command.output().unwrap()).exits(3).says("user namespaces").says("apparmor").says("--provider kind");
    lab.run(&["status"]).says("there is no sandbox");
}

#[test]
#[ignore = "slow"]
fn no_controller_runs_on_old_kubernetes_releases() {
    let Some(_turn) = common::cluster() else { return };
    let lab = Lab::new();
    let scenario = project("tests/fixtures/local/admit.yaml");
    // The oldest, and one between it and the default, which every other test runs.
    for minor in [29, 32] {
        let version = format!("1.{minor}");
        let stack = ["--kubernetes", &version, "--gateway-api", "1.2.1", "--envoy-gateway", "1.3.3"];
        let report = lab.report(&[&["run", &scenario, "cors", "--no-controller"], &stack[..]].concat(), 0);
        let run = &report["runs"][0];
        assert!(run["stack"]["kubernetes"].as_str().unwrap().starts_with(&format!("v{version}.")), "{run}");
        assert_eq!(run["scenarios"][0]["outcome"], "pass");
        assert!(run["scenarios"][1]["reason"].as_str().unwrap().contains("--no-controller"));
    }
}

#[test]
fn gateway_namespace_mode_runs_proxies_beside_their_gateways() {
    let Some(_turn) = common::cluster() else { return };
    let lab = Lab::new();
    let settings = project("tests/fixtures/local/gateway-namespace.yaml");
    lab.run(&["run", "cors", "--keep", "--controller-config", &settings]).exits(0);
    lab.kubectl("default", &["apply", "-f", &project("tests/fixtures/local/door.yaml")]).exits(0);
    lab.kubectl("default", &["wait", "--for=condition=Programmed", "gateway/door", "--timeout=120s"]).exits(0);
    lab.kubectl("default", &["get", "deployments", "-n", "default", "-o", "name"]).says("deployment.apps/door");
}

#[test]
fn the_preflight_names_every_missing_crd_before_the_controller_starts() {
    let Some(_turn) = common::cluster() else { return };
    let report = Lab::new().report(&["run", "cors", "--envoy-gateway", "1.8.3", "--gateway-api", "1.4.1"], 1);
    let run = &report["runs"][0];
    let missing: Vec<String> =
        findings(run, "missing-crd").iter().map(|finding| finding["message"].to_string()).collect();
    assert!(
        missing.len() == 2 && missing.concat().contains("ListenerSet") && missing.concat().contains("TLSRoute"),
        "{run}"
    );
    assert!(items(&run["phases"]).iter().all(|phase| phase["name"] != "controller"));
}

#[test]
fn saved_data_brings_the_crds_but_no_credential_and_damage_is_survived() {
    struct Seen {
        crd_uid: String,
        token: String,
    }
    let Some(_turn) = common::cluster() else { return };
    let lab = Lab::new();
    let cache = lab.cache_without_snapshots();
    let stack = ["--no-controller", "--gateway-api", "1.2.1", "--channel", "standard", "--envoy-gateway", "1.2.8"];
    let up = |name: &str| {
        let mut command = lab.command(&[&["up", name], &stack[..]].concat());
        Ran::from(command.env("GATELAB_CACHE", &cache).output().unwrap()).exits(0);
        let crd =
            lab.kubectl(name, &["get", "crd/httproutes.gateway.networking.k8s.io", "-o", "jsonpath={.metadata.uid}"]);
        let config: serde_json::Value = serde_json::from_slice(&fs::read(lab.kubeconfig(name)).unwrap()).unwrap();
        let crd_uid = crd.exits(0).stdout.clone();
        let token = config["users"][0]["user"]["token"].as_str().unwrap().to_owned();
        lab.run(&["down", name]).exits(0);
        Seen { crd_uid, token }
    };
    let first = up("first");
    let second = up("second");
    assert_eq!(first.crd_uid, second.crd_uid, "the CRDs were installed anew");
    assert_ne!(first.token, second.token);
    let saved = fs::read_dir(lab.path("cache/snapshots")).unwrap().next().unwrap().unwrap().path();
    let mut data = fs::read(&saved).unwrap();
    assert!(!String::from_utf8_lossy(&data).contains(&first.token));
    data.truncate(data.len() / 2);
    fs::write(saved, data).unwrap();
    assert_ne!(up("third").crd_uid, first.crd_uid);
}

#[test]
fn a_sandbox_recorded_in_the_first_format_can_be_seen_and_cleared() {
    let lab = Lab::new();
    lab.write(".state/sandboxes/old/sandbox.json", fs::read(project("tests/fixtures/local/sandbox-1.json")).unwrap());
    lab.run(&["status", "old"]).exits(3).says("dead").says("v1.9.0");
    lab.run(&["down", "old"]).exits(0).says("removed old");
    lab.run(&["status", "old"]).exits(2).says("no sandbox named old");
    lab.run(&["down", "../old"]).exits(2).says("cannot name a sandbox");
}

/// The test plays the supervisor of an earlier build: it holds the lock until it is asked to stop.
#[test]
fn down_stops_a_supervisor_that_an_earlier_build_started() {
    let lab = Lab::new();
    let folder = ".state/sandboxes/old";
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let ports = serde_json::json!({"api": 0, "control": listener.local_addr().unwrap().port()});
    let spec = serde_json::json!({
        "etcd": "etcd", "api_server": "kube-apiserver", "isolated": true, "snapshot": "snapshot",
        "token": "old-token", "ca": "", "stubs": true,
    });
    lab.write(&format!("{folder}/sandbox.json"), fs::read(project("tests/fixtures/local/sandbox-1.json")).unwrap());
    lab.write(&format!("{folder}/ports.json"), ports.to_string());
    lab.write(&format!("{folder}/spec.json"), spec.to_string());
    let lock = fs::File::create(lab.path(&format!("{folder}/supervisor.lock"))).unwrap();
    lock.lock().unwrap();
    let supervisor = std::thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        let mut request = String::new();
        BufReader::new(&stream).read_line(&mut request).unwrap();
        stream.write_all(b"{\"Done\":null}\n").unwrap();
        lock.unlock().unwrap();
        request
    });

    lab.run(&["down", "old"]).exits(0).says("removed old");
    eventually("the supervisor is asked to stop", || supervisor.is_finished());
    assert_eq!(supervisor.join().unwrap().trim_end(), r#"{"token":"old-token","request":"Stop"}"#);
    assert!(!lab.path(folder).exists());
}
