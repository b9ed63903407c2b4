//! What gatelab reads from files, kustomizations, charts and GitOps repositories. These run the real helm, kubectl and
//! git, and all but one need no cluster.

mod argo;
mod charts;
mod differences;
mod files;
pub mod flux;
mod guesses;
mod inventory;
mod loose_values;
mod remote;
mod revisions;
mod safety;
mod settings;
mod unchecked;

use std::path::PathBuf;

use crate::common::{self, Lab, Ran};
use serde_json::Value;

pub const GATEWAY: &str = "apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: edge}
spec:
  gatewayClassName: eg
  listeners: [{name: web, protocol: HTTP, port: 80, allowedRoutes: {namespaces: {from: All}}}]
";

/// Its host name is on line 5.
pub fn route(name: &str, host: &str) -> String {
    format!(
        "apiVersion: gateway.networking.k8s.io/v1\nkind: HTTPRoute\nmetadata: {{name: '{name}'}}\nspec:\n  \
         hostnames: ['{host}']\n  parentRefs: [{{name: edge}}]\n  rules: [{{backendRefs: [{{name: web, port: 80}}]}}]\n"
    )
}

/// A route for the release, at the version that the cluster is said to serve.
const TEMPLATE: &str = "{{- if .Capabilities.APIVersions.Has \"gateway.networking.k8s.io/v1/HTTPRoute\" }}
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: {{ .Release.Name }}
  labels: {chart: {{ .Chart.Version | quote }}}
spec:
  parentRefs: {{ toJson .Values.route.parentRefs }}
  hostnames: [{{ tpl .Values.route.host . | quote }}]
  rules:
    - backendRefs: [{name: web, port: {{ .Values.route.port }}}]
{{- end }}
";

/// A git working tree in `repo`, with a cache of its own beside it.
pub struct Repository {
    pub lab: Lab,
    path: std::ffi::OsString,
}

impl Repository {
    pub fn new() -> Option<Self> {
        let cache = PathBuf::from(std::env::var_os("GATELAB_CACHE").unwrap_or_default());
        let cached = ["helm", "kubectl"].map(|name| std::fs::read_dir(cache.join("programs").join(name)));
        let cached = cached.into_iter().flatten().flatten().flatten().map(|version| version.path());
        let inherited = std::env::var_os("PATH").unwrap();
        let path = std::env::join_paths(cached.chain(std::env::split_paths(&inherited))).unwrap();
        if ["helm", "kubectl"].iter().any(|name| which::which_in(name, Some(&path), ".").is_err()) {
            return common::skip("helm or kubectl is not set up; run ./dev test");
        }
        let repository = Self { lab: Lab::new(), path };
        repository.write(".git/config", "[core]\n[remote \"origin\"]\n\turl = git@git.test:team/fleet.git\n");
        Some(repository)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        self.lab.write(&format!("repo/{name}"), content);
        self
    }

    /// A chart whose default is a route for `default.test`.
    pub fn chart(&self, folder: &str, version: &str) -> &Self {
        let name = folder.rsplit('/').next().unwrap();
        self.write(&format!("{folder}/Chart.yaml"), format!("apiVersion: v2\nname: {name}\nversion: {version}\n"))
            .write(
                &format!("{folder}/values.yaml"),
                "route: {host: default.test, port: 80, parentRefs: [{name: edge}]}\n",
            )
            .write(&format!("{folder}/templates/route.yaml"), TEMPLATE)
    }

    pub fn program(&self, name: &str) -> std::process::Command {
        let mut command = std::process::Command::new(name);
        command.env("PATH", &self.path).env("HOME", self.lab.home()).current_dir(self.lab.path("repo"));
        command
    }

    pub fn command(&self, args: &[&str]) -> std::process::Command {
        let mut command = self.lab.command(args);
        command.current_dir(self.lab.path("repo")).env("PATH", &self.path);
        command.env("GATELAB_CACHE", self.lab.path("cache"));
        command
    }

    pub fn run(&self, args: &[&str]) -> Ran {
        self.command(args).output().unwrap().into()
    }

    /// As `run`, with the shared cache, which has the programs that a sandbox needs.
    pub fn run_with_sandbox(&self, args: &[&str]) -> Ran {
        self.command(args).env("GATELAB_CACHE", std::env::var_os("GATELAB_CACHE").unwrap()).output().unwrap().into()
    }

    /// `gatelab render .`, with more arguments.
    pub fn render(&self, args: &[&str]) -> Ran {
        self.run(&[&["render", "."], args].concat())
    }
}

pub fn objects(ran: &Ran) -> Vec<Value> {
    serde_saphyr::from_multiple(&ran.stdout).unwrap_or_else(|error| panic!("{error}\n{}", ran.all()))
}

/// Checks that it ended well and printed just these routes, each as `namespace/name host`.
#[track_caller]
pub fn has_routes<'a>(ran: &'a Ran, expected: &[&str]) -> &'a Ran {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let line = |it: &Value| {
        format!(
            "{}/{} {}",
            text(&it["metadata"]["namespace"]),
            text(&it["metadata"]["name"]),
            text(&it["spec"]["hostnames"][0])
        )
    };
    let routes: Vec<String> = objects(ran.exits(0)).iter().filter(|it| it["kind"] == "HTTPRoute").map(line).collect();
    assert_eq!(routes, expected, "{}", ran.stderr);
    ran
}

#[track_caller]
pub fn is_silent(ran: &Ran) {
    assert_eq!(ran.stderr, "");
}

/// Checks that a `diff` read both revisions and found that they differ. It then fails, or cannot start a sandbox from
/// the empty cache.
#[track_caller]
pub fn sees_a_change(ran: &Ran) {
    assert!(matches!(ran.code, Some(1 | 3)) && !ran.all().contains("no difference"), "{}", ran.all());
}
