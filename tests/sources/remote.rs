//! Charts and bases that have to be fetched, from real servers on the loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};

use super::argo::application;
use super::flux::{release, source};
use super::{Repository, has_routes, route};
use crate::common::{self, Ran};

/// Serves a folder over HTTP. Gives its URL, and the paths that have been asked for.
pub fn serve(folder: PathBuf) -> (String, Arc<Mutex<Vec<String>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let asked = Arc::<Mutex<Vec<String>>>::default();
    let log = asked.clone();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let head: Vec<String> =
                BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
            let Some(path) = head.first().and_then(|line| line.split(' ').nth(1)) else { continue };
            let has_login = head.iter().any(|line| line.starts_with("Authorization: Basic"));
            log.lock().unwrap().push(if has_login { format!("{path} with a login") } else { path.into() });
            let (status, body) = std::fs::read(folder.join(&path[1..])).map_or((404, Vec::new()), |body| (200, body));
            let head = format!("HTTP/1.1 {status} -\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", body.len());
            let _ = stream.write_all(&[head.as_bytes(), &body].concat());
        }
    });
    (url, asked)
}

struct Server(Child);

impl Server {
    /// Starts the command that is made for a free port, and waits until it listens.
    fn start(command: impl FnOnce(u16) -> Command) -> (Self, u16) {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let server = Self(command(port).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
        common::eventually("the server listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
        (server, port)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Repository {
    #[track_caller]
    pub fn tool(&self, line: &str) -> Ran {
        let words: Vec<&str> = line.split(' ').collect();
        let ran = Ran::from(self.program(words[0]).args(&words[1..]).output().unwrap());
        ran.exits(0);
        ran
    }

    /// Packs a version of the chart `web` into `served`, beside the repository.
    fn package(&self, version: &str) {
        self.chart("../source/web", version).tool("helm package ../source/web -d ../served");
    }

    pub fn online(&self) -> Ran {
        self.render(&["--offline=false"])
    }
}

fn versions(ran: &Ran) -> Vec<String> {
    super::objects(ran.exits(0)).iter().map(|it| it["metadata"]["labels"]["chart"].as_str().unwrap().into()).collect()
}

#[test]
fn a_helm_repository_is_asked_once_for_a_version_and_again_for_a_range() {
    let Some(repository) = Repository::new() else { return };
    let (url, asked) = serve(repository.lab.path("served"));
    let publish = |version| {
        repository.package(version);
        repository.tool("helm repo index ../served");
    };
    publish("1.0.0");
    publish("1.1.0");
    // The home folder is lived in: Helm knows this repository with a login, and another one.
    repository.tool(&format!("helm repo add mine {url} --username ann --password any"));
    repository.tool(&format!("helm repo add other {url}/."));
    asked.lock().unwrap().clear();
    let of = |name, chart, version| {
        release(
            name,
            &format!(
                "  chart: {{spec: {{chart: {chart}, version: {version}, sourceRef: {{kind: HelmRepository, name: own}}}}}}"
            ),
        )
    };
    let sources = source("HelmRepository", "own", &format!("url: '{url}'"))
        + &source("HelmRepository", "unused", &format!("url: '{url}/unused'"));
    repository.write(
        "all.yaml",
        [sources, of("a", "web", "1.0.0"), of("b", "web", "1.0.0"), of("c", "web", "1.x"), of("d", "absent", "1.0.0")]
            .concat(),
    );
    repository.render(&[]).exits(2).says("gatelab is offline");
    assert_eq!(*asked.lock().unwrap(), [""; 0]);

    assert_eq!(versions(repository.online().says("the chart absent 1.0.0 was not read")), ["1.0.0", "1.0.0", "1.1.0"]);
    publish("1.2.0");
    assert_eq!(versions(&repository.render(&[])), ["1.0.0", "1.0.0", "1.1.0"]);
    assert_eq!(versions(&repository.online()), ["1.0.0", "1.0.0", "1.2.0"]);
    let count = |word: &str| asked.lock().unwrap().iter().filter(|path| path.contains(word)).count();
    assert_eq!([count("web-1.0.0"), count("unused")], [1, 0]);
    assert_eq!(count("web-1.0.0.tgz with a login"), 1);
    repository.tool("helm repo remove mine");
    assert_eq!(versions(&repository.online()), ["1.0.0", "1.0.0", "1.2.0"]);
    repository.run(&["cache", "list"]).says("charts/web-1.0.0-");
}

#[test]
fn a_registry_serves_flux_and_argo_cd_by_tag_range_and_digest() {
    let Some(repository) = Repository::new() else { return };
    let own = std::env::var_os("GATELAB_TEST_REGISTRY").map(PathBuf::from).filter(|path| path.exists());
    let Some(program) =
        own.or(which::which("docker-registry").ok()).or_else(|| common::skip("docker-registry is not set up"))
    else {
        return;
    };
    let (registry, port) = Server::start(|port| {
        let storage = repository.lab.path("registry");
        let config = format!(
            "version: 0.1\nstorage: {{filesystem: {{rootdirectory: {storage:?}}}}}\nhttp: {{addr: '127.0.0.1:{port}'}}"
        );
        let mut command = Command::new(program);
        command.arg("serve").arg(repository.lab.write("registry.yaml", config));
        command
    });
    let url = format!("oci://127.0.0.1:{port}/charts");
    let push = |version| {
        repository.package(version);
        let said = repository.tool(&format!("helm push --plain-http ../served/web-{version}.tgz {url}")).all();
        said[said.find("sha256:").unwrap()..][..71].to_owned()
    };
    let [digest, ..] = ["1.0.0", "1.1.0", "2.0.0"].map(push);
    // Helm can push only a version, so these tags are made in the registry's folder.
    let tags = repository.lab.path("registry/docker/registry/v2/repositories/charts/web/_manifests/tags");
    for tag in ["v0.5.0", "latest"] {
        repository.tool(&format!("cp -r {0}/1.1.0 {0}/{tag}", tags.display()));
    }
    let of = |name: &str, reference: &str| {
        source("OCIRepository", name, &format!("url: '{url}/web', ref: {{{reference}}}"))
            + &release(name, &format!("  chartRef: {{kind: OCIRepository, name: {name}}}"))
    };
    let all = [
        of("a", &format!("digest: '{digest}'")),
        of("b", "semver: 1.x"),
        of("c", "tag: 2.0.0"),
        of("f", "semver: 0.x"),
        of("g", "tag: latest"),
        of("h", "semver: '*', semverFilter: '^1[.]0'"),
        source("HelmRepository", "own", &format!("type: oci, url: '{url}'")),
        release("d", "  chart: {spec: {chart: web, sourceRef: {kind: HelmRepository, name: own}}}"),
        application("e", &format!("source: {{repoURL: '127.0.0.1:{port}/charts', chart: web, targetRevision: 1.1.0}}")),
    ];
    repository.write("all.yaml", all.concat());
    let expected = ["1.0.0", "1.1.0", "2.0.0", "2.0.0", "1.1.0", "1.1.0", "1.0.0", "1.1.0"];
    assert_eq!(versions(&repository.online()), expected);
    drop(registry);
    assert_eq!(versions(&repository.render(&[])), expected);
    assert_eq!(versions(repository.online().says("dial tcp")), ["1.0.0", "2.0.0", "1.1.0"]);
}

#[test]
fn another_git_repository_gives_charts_and_bases() {
    let Some(repository) = Repository::new() else { return };
    repository
        .chart("../git/team/other/web", "1.0.0")
        .write("../git/team/other/base/kustomization.yaml", "resources: [a.yaml]");
    repository
        .write("../git/team/other/base/a.yaml", route("a", "git.test"))
        .write("../served/b.yaml", route("b", "file.test"));
    for line in ["init -q", "add .", "-c user.name=t -c user.email=t@lab.test commit -q -m first", "tag v1.0.0"] {
        repository.tool(&format!("git -C ../git/team/other {line}"));
    }
    let daemon = format!("{}/git-daemon", repository.tool("git --exec-path").stdout.trim());
    let (server, port) = Server::start(|port| {
        let mut command = repository.program(&daemon);
        command.args(["--export-all", "--listen=127.0.0.1", &format!("--port={port}"), "--base-path=../git"]);
        command
    });
    let url = format!("git://127.0.0.1:{port}/team/other");
    let (files, _) = serve(repository.lab.path("served"));
    repository.write(
        "kustomization.yaml",
        format!("resources:\n  - web.yaml\n  - {url}//base?ref=v1.0.0\n  - {files}/b.yaml"),
    );
    let chart = release("c", "  chart: {spec: {chart: web, sourceRef: {kind: GitRepository, name: other}}}");
    repository
        .write("web.yaml", source("GitRepository", "other", &format!("url: '{url}', ref: {{semver: 1.x}}")) + &chart);
    let expected = ["default/a git.test", "default/b file.test", "default/c default.test"];
    has_routes(&repository.online(), &expected).says("# Source: ./kustomization.yaml:4");
    drop(server);
    has_routes(&repository.render(&[]), &expected);
}
