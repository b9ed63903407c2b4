//! What gatelab trusts, and what it does not. docs/trust.md names a test for each of its lines.

mod ci;
mod judging;
mod processes;
mod secrets;
mod settings;
mod text;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use crate::common::{self, Lab, Ran};
use regex::Regex;

pub const GATEWAY: &str = "---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: edge}
spec:
  gatewayClassName: eg
  listeners: [{name: web, protocol: HTTP, port: 80}]
";

/// A route for `NAME.test`, to the Service of that name.
pub fn route(name: &str) -> String {
    format!(
        "---\napiVersion: gateway.networking.k8s.io/v1\nkind: HTTPRoute\nmetadata: {{name: {name}}}\nspec:\n  \
         parentRefs: [{{name: edge}}]\n  hostnames: [{name}.test]\n  rules: [{{backendRefs: [{{name: {name}, port: 80}}]}}]\n"
    )
}

/// A git working tree in the lab's folder `repo`. What lies beside it is outside the repository.
pub struct Checkout {
    pub lab: Lab,
}

impl Checkout {
    fn new() -> Self {
        let checkout = Self { lab: Lab::new() };
        fs::create_dir(checkout.path("")).unwrap();
        checkout.git(&["init", "--quiet", "--initial-branch", "main"]);
        checkout
    }

    /// For a test that runs helm or kubectl.
    pub fn with_programs() -> Option<Self> {
        match std::env::var_os("GATELAB_CACHE") {
            Some(_) => Some(Self::new()),
            None => common::skip("helm and kubectl are not set up; run ./dev test"),
        }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.lab.path("repo").join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        self.lab.write(&format!("repo/{name}"), content);
        self
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn link(&self, name: &str, target: &str) -> &Self {
        std::os::unix::fs::symlink(target, self.path(name)).unwrap();
        self
    }

    /// A chart with one template.
    pub fn chart(&self, folder: &str, template: &str) -> &Self {
        self.write(&format!("{folder}/Chart.yaml"), "apiVersion: v2\nname: web\nversion: 1.0.0\n");
        self.write(&format!("{folder}/templates/all.yaml"), template)
    }

    pub fn git(&self, args: &[&str]) -> &Self {
        let identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"];
        Ran::from(Command::new("git").args(identity).args(args).current_dir(self.path("")).output().unwrap()).exits(0);
        self
    }

    pub fn commit(&self) -> &Self {
        self.git(&["add", "--all"]).git(&["commit", "--quiet", "--message", "Change it"])
    }

    /// gatelab with the words of a command line.
    pub fn command(&self, line: &str) -> Command {
        let mut command = self.lab.command(&[]);
        command.args(shlex::split(line).unwrap()).current_dir(self.path(""));
        command
    }

    pub fn run(&self, line: &str) -> Ran {
        self.command(line).output().unwrap().into()
    }
}

#[test]
fn every_line_of_the_trust_page_names_a_test_that_exists() {
    let files = ["src", "tests"].into_iter().flat_map(|folder| walkdir::WalkDir::new(common::project(folder)));
    let code: String = files.flatten().filter_map(|file| fs::read_to_string(file.path()).ok()).collect();
    let page = fs::read_to_string(common::project("docs/trust.md")).unwrap();
    let test = Regex::new(r"`(\w+)` \|$").unwrap();
    let rows: Vec<&str> = page.lines().filter(|it| it.starts_with("| ") && !it.ends_with("| Test |")).collect();
    assert!(rows.len() > 20);
    for row in rows {
        let name = &test.captures(row).unwrap_or_else(|| panic!("no test is named in {row}"))[1];
        assert!(code.contains(&format!("fn {name}(")), "there is no test {name}");
    }
}
