use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Child, Command};
use std::time::Duration;

use itertools::Itertools;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use serde_json::{Value, json};

use super::annotations::PREFIX;
use super::controller::controllers;
use super::outcome::{Fate, Outcome, Part};
use super::server::Server;
use super::visit::Visit;
use crate::analysis::case::ClientCertificate;
use crate::analysis::routing::matches::{RequestPart, Sample};
use crate::model::finding::Location;
use crate::model::k8s::{Manifest, Manifests, ObjectRef};

/// Each path is its text, its type and its Service.
fn ingress(name: &str, host: &str, annotations: &[(&str, &str)], paths: &[(&str, &str, &str)]) -> Value {
    let annotations: BTreeMap<String, &str> =
        annotations.iter().map(|(name, value)| (format!("{PREFIX}{name}"), *value)).collect();
    let path = |(path, kind, service): &(&str, &str, &str)| json!({"path": path, "pathType": kind, "backend": {"service": {"name": service, "port": {"number": 80}}}});
    json!({
        "apiVersion": "networking.k8s.io/v1", "kind": "Ingress",
        "metadata": {"name": name, "namespace": "shop", "annotations": annotations},
        "spec": {"ingressClassName": "nginx", "rules": [{"host": host, "http": {"paths": paths.iter().map(path).collect_vec()}}]},
    })
}

fn manifests(objects: Vec<Value>) -> Manifests {
    let manifest = |value| Manifest {
        id: ObjectRef::of(&value),
        value,
        created: None,
        origin: std::sync::Arc::new(Location::default()),
    };
    Manifests { ingresses: objects.into_iter().map(manifest).collect(), ..Manifests::default() }
}

fn visit(url: &str) -> Visit {
    let (scheme, rest) = url.split_once("://").unwrap();
    let (host, path) = rest.split_at(rest.find('/').unwrap());
    let sample = Sample { path: path.into(), values: Vec::new() };
    let certificate = ClientCertificate::None;
    Visit {
        host: host.into(),
        tls: scheme == "https",
        sample,
        has_login: false,
        address: None,
        certificate,
        body_bytes: 0,
    }
}

fn in_short(outcome: &Outcome) -> String {
    let path = outcome.parts.get(&Part::Path).map(|path| format!(" {path}"));
    outcome.summary(outcome) + &path.unwrap_or_default()
}

fn answer(objects: &[Value], visit: &Visit) -> String {
    let manifests = manifests(objects.into());
    let controllers = controllers(&manifests);
    let server = controllers.values().next().unwrap().server(&visit.host);
    server.map_or("404".into(), |server| in_short(&server.answer(visit)))
}

#[test]
fn one_rewrite_makes_every_path_of_its_host_a_case_blind_prefix() {
    let mut all = vec![
        ingress("web", "shop.test", &[], &[("/", "Prefix", "web"), ("/health", "Exact", "probe")]),
        ingress("admin", "shop.test", &[("auth-type", "basic")], &[("/admin", "ImplementationSpecific", "web")]),
    ];
    let paths = ["/healthz", "/ADMIN/users", "/admin.php", "/%61dmin/users", "/x/../admin", "/API/a%2Fb"];
    let answers = |all: &[Value]| paths.map(|path| answer(all, &visit(&format!("http://shop.test{path}"))));
    let from_web = |path: &str| format!("200 from web {path}");
    assert_eq!(
        answers(&all),
        [&from_web(paths[0]), &from_web(paths[1]), &from_web(paths[2]), "401", "401", &from_web(paths[5])]
    );
    all.push(ingress(
        "api",
        "shop.test",
        &[("rewrite-target", "/$2")],
        &[("/api(/|$)(.*)", "ImplementationSpecific", "api")],
    ));
    assert_eq!(answers(&all), ["200 from probe /healthz", "401", "401", "401", "401", "200 from api /a/b"]);
}

#[test]
fn the_phases_come_in_nginxs_order() {
    let with = |annotations: &[(&str, &str)], visit: Visit| {
        let mut object = ingress("web", "shop.test", annotations, &[("/", "Prefix", "web")]);
        object["spec"]["tls"] = json!([{"hosts": ["shop.test"]}]);
        answer(&[object], &visit)
    };
    let login = ("auth-url", "http://login");
    let list = ("whitelist-source-range", "10.0.0.0/8, 192.0.2.7");
    let from = |address: &str| Visit { address: address.parse().ok(), ..visit("https://shop.test/") };
    let preflight =
        visit("http://shop.test/").with(RequestPart::Method, "OPTIONS").with_header("origin", "https://a.ui.test");
    assert_eq!(with(&[login], visit("http://shop.test/cart/")), "308 to https://shop.test/cart");
    assert_eq!(with(&[login, ("ssl-redirect", "false")], visit("http://shop.test/")), "401");
    assert_eq!(with(&[login, ("enable-cors", "true"), ("cors-allow-origin", "https://*.ui.test")], preflight), "204");
    assert_eq!(
        with(&[login, ("permanent-redirect", "https://new.test$request_uri")], visit("http://shop.test/a")),
        "301 to https://new.test/a"
    );
    assert_eq!(with(&[login, ("app-root", "/app")], visit("https://shop.test/")), "302 to https://shop.test/app");
    assert_eq!(with(&[login, list], from("192.0.2.8")), "403");
    assert_eq!(with(&[login, list], from("192.0.2.7")), "401");
    assert_eq!(with(&[login, list, ("satisfy", "any")], from("10.1.1.1")), "200 from web /");
    assert_eq!(with(&[("auth-tls-secret", "shop/ca")], from("")), "400");
    assert_eq!(with(&[("proxy-body-size", "8k")], Visit { body_bytes: 8193, ..from("") }), "413");
    assert_eq!(
        with(&[("from-to-www-redirect", "true")], visit("https://www.shop.test/a")),
        "308 to https://shop.test/a"
    );
    assert_eq!(with(&[("server-alias", "old.test")], visit("https://old.test/")), "200 from web /");
}

#[test]
fn a_canary_goes_by_header_then_cookie_then_weight() {
    let annotations =
        [("canary", "true"), ("canary-weight", "20"), ("canary-by-header", "X-Beta"), ("canary-by-cookie", "beta")];
    let all = [
        ingress("web", "*.test", &[], &[("/", "Prefix", "web")]),
        ingress("next", "*.test", &annotations, &[("/", "Prefix", "next")]),
    ];
    let plain = visit("http://shop.test/");
    let with_cookie = plain.clone().with(RequestPart::Cookie("beta".into()), "always");
    assert_eq!(answer(&all, &plain), "200 from next, web /");
    assert_eq!(answer(&all, &with_cookie), "200 from next /");
    assert_eq!(answer(&all, &with_cookie.with_header("x-beta", "never")), "200 from web /");
    assert_eq!(answer(&all, &visit("http://two.labels.test/")), "404");
}

#[test]
fn another_controllers_ingress_goes_by_the_specification_alone() {
    let mut object = ingress("web", "shop.test", &[], &[("/docs/", "Prefix", "docs"), ("/guide/", "Exact", "guide")]);
    object["spec"]["ingressClassName"] = "traefik".into();
    let answers = ["/docs", "/docs-old", "/guide"]
        .map(|path| answer(&[object.clone()], &visit(&format!("http://shop.test{path}"))));
    assert_eq!(answers, ["200 from docs /docs", "404", "404"]);
}

#[test]
fn two_ingresses_of_unknown_age_tie_only_where_they_would_answer_the_same_path() {
    let tie = |objects: &[&Value], created: Option<&str>| {
        let mut manifests = manifests(objects.iter().copied().cloned().collect());
        manifests.ingresses[0].created = created.map(|it| it.parse().unwrap());
        let controllers = controllers(&manifests);
        let (served, lost) = controllers["nginx"].servers["shop.test"].tie()?;
        Some(format!(
            "{} over {} at {}",
            served.ingress.manifest.id.name, lost.ingress.manifest.id.name, served.written
        ))
    };
    let at = |name: &str, path: &str| ingress(name, "shop.test", &[], &[(path, "Prefix", name)]);
    let (a, b, docs, root) = (at("a", "/api"), at("b", "/api"), at("docs", "/docs"), at("a-root", "/"));
    let mut with_fallback = at("c", "/c");
    with_fallback["spec"]["defaultBackend"] = json!({"service": {"name": "sorry", "port": {"number": 80}}});
    assert_eq!(tie(&[&a, &b], None).as_deref(), Some("b over a at /api"));
    assert_eq!(tie(&[&a, &b], Some("2026-01-01T00:00:00Z")), None);
    assert_eq!(tie(&[&a, &docs], None), None);
    assert_eq!(tie(&[&with_fallback, &docs], None).as_deref(), Some("docs over c at /"));
    assert_eq!(tie(&[&with_fallback, &docs, &root], None), None);
}

struct Nginx(Child);

impl Drop for Nginx {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

/// A server as ingress-nginx's template writes its locations. Each passes its Service's name on to the echo.
fn server_block(host: &str, server: &Server<'_>, folder: &str) -> String {
    let mut locations = server.locations.iter().map(|it| {
        let modifier = if server.regex_by.is_some() { "~* \"^" } else if it.is_exact { "= \"" } else { "\"" };
        let rewrite = it.rewrite_target().map(|target| format!("rewrite \"(?i){}\" {target} break;", it.path)).unwrap_or_default();
        let service = it.backend.as_ref().map_or("none", |it| &it.service.name);
        format!("location {modifier}{}\" {{ {rewrite} proxy_set_header Host {service}; proxy_pass http://unix:{folder}/echo; }}", it.path)
    });
    format!("server {{ listen unix:{folder}/front; server_name {host}; {} }}\n", locations.join("\n"))
}

/// nginx refuses a configuration that has a location twice, and the controller's webhook then refuses the Ingress.
fn has_no_location_twice(server: &Server<'_>) -> bool {
    server.regex_by.is_some() || server.locations.iter().map(|it| (&it.path, it.is_exact)).all_unique()
}

fn ask(socket: &Path, host: &str, path: &str) -> String {
    let mut stream = UnixStream::connect(socket).unwrap();
    write!(stream, "GET {path} HTTP/1.0\r\nHost: {host}\r\n\r\n").unwrap();
    let mut reply = String::new();
    stream.read_to_string(&mut reply).unwrap();
    let (head, body) = reply.split_once("\r\n\r\n").unwrap();
    match (&head[9..12], head.lines().find_map(|line| line.strip_prefix("Location: "))) {
        (status, Some(location)) => format!("{status} to {location}"),
        ("200", None) if !body.starts_with("none ") => format!("200 from {body}"),
        ("200", None) => "404".into(),
        (status, None) => status.into(),
    }
}

#[test]
fn nginx_picks_the_same_locations_on_random_ingresses() {
    let Ok(program) = which::which("nginx") else {
        assert!(std::env::var_os("CI").is_none(), "nginx is not on the PATH");
        return writeln!(std::io::stderr(), "SKIPPED the test with nginx, which is not on the PATH").unwrap();
    };
    let segments =
        || proptest::collection::vec(select(vec!["/a", "/ab", "/A", "/b", "/a.b"]), 0..3).prop_map(|it| it.concat());
    let endings = select(vec!["", "", "", "/", "/", "/", "(/|$)(.*)", "/(.+)", "/?$", "/[ab]+"]);
    let path = (segments(), endings, select(vec!["Prefix", "Exact", "ImplementationSpecific"]));
    let annotation = select(vec![
        ("x", ""),
        ("x", ""),
        ("x", ""),
        ("x", ""),
        ("use-regex", "true"),
        ("rewrite-target", "/new/$1"),
        ("rewrite-target", "/"),
    ]);
    let of_a_host = proptest::collection::vec((annotation, proptest::collection::vec(path, 1..4)), 1..4);
    let request = (segments(), select(vec!["", "", "/", "c", "//b", "/../a", "/%41", "%2Fb", "/./", ";x"]));
    let mut runner = TestRunner::deterministic();

    let mut objects = Vec::new();
    for host in 0..500 {
        for (number, (annotation, paths)) in of_a_host.new_tree(&mut runner).unwrap().current().into_iter().enumerate()
        {
            let texts = paths
                .iter()
                .map(|(start, end, _)| format!("/{}", format!("{start}{end}").trim_start_matches('/')))
                .collect_vec();
            let services = (0..paths.len()).map(|index| format!("s{number}-{index}")).collect_vec();
            let paths = (0..paths.len()).map(|index| (&*texts[index], paths[index].2, &*services[index])).collect_vec();
            objects.push(ingress(&format!("i{host}-{number}"), &format!("h{host}.test"), &[annotation], &paths));
        }
    }
    let manifests = manifests(objects);
    let controllers = controllers(&manifests);
    let servers = controllers["nginx"].servers.iter().filter(|(_, server)| has_no_location_twice(server)).collect_vec();

    let folder = tempfile::tempdir().unwrap();
    let at = folder.path().to_str().unwrap();
    let temporary =
        ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|it| format!("{it}_temp_path {at}/{it};")).join(" ");
    let blocks = servers.iter().map(|(host, server)| server_block(host, server, at)).join("");
    let config = format!(
        "daemon off; master_process off; pid {at}/pid; error_log stderr; events {{}}
         http {{ access_log off; {temporary} server {{ listen unix:{at}/echo; return 200 '$http_host $request_uri'; }} {blocks} }}"
    );
    std::fs::write(folder.path().join("nginx.conf"), config).unwrap();
    let mut nginx = Nginx(Command::new(program).args(["-p", at, "-e", "stderr", "-c", "nginx.conf"]).spawn().unwrap());
    let front = folder.path().join("front");
    while UnixStream::connect(&front).is_err() {
        assert_eq!(nginx.0.try_wait().unwrap(), None, "nginx refuses the configuration");
        std::thread::sleep(Duration::from_millis(20));
    }

    let mut fates = Vec::new();
    for (host, server) in servers {
        for _ in 0..30 {
            let (start, end) = request.new_tree(&mut runner).unwrap().current();
            let path = if start.is_empty() { "/".into() } else { format!("{start}{end}") };
            let predicted = server.answer(&visit(&format!("http://{host}{path}")));
            assert_eq!(in_short(&predicted), ask(&front, host, &path), "{path} on\n{}", server_block(host, server, at));
            fates.push(predicted.fate);
        }
    }
    for fate in [Fate::Served, Fate::Redirected, Fate::Unrouted] {
        assert!(fates.iter().filter(|it| **it == fate).count() > 20, "too few are {fate:?}");
    }
}
