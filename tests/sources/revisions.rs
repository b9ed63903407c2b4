//! Which revision of the user's own repository is read: for `--base`, and for a source that names a tag.

use super::argo::{OWN, application};
use super::flux::kustomization;
use super::{Repository, has_routes, route, sees_a_change};

impl Repository {
    fn with_history() -> Option<Self> {
        let repository = Self::new()?;
        repository.tool("git init -q -b main");
        Some(repository)
    }

    fn commit(&self) -> &Self {
        self.tool("git add -A");
        self.tool("git -c user.name=t -c user.email=t@lab.test commit -q -m change");
        self
    }
}

#[test]
fn base_is_where_the_branch_began_and_leaves_out_what_git_ignores() {
    let Some(repository) = Repository::with_history() else { return };
    repository.write("stays.yaml", route("stays", "stays.test"));
    repository.write("a.yaml", route("a", "a.test")).write(".gitignore", "build/").commit().tool("git branch topic");
    repository.write("b.yaml", route("b", "b.test")).commit().tool("git checkout -q topic");
    let began = repository.tool("git rev-parse --short=10 HEAD").stdout;
    repository.write("README.md", "").commit().write("build/c.yaml", route("c", "c.test"));
    let ran = repository.run(&["diff", "--base", "main", "."]);
    ran.exits(0).says(&format!("compared with commit {}, where this branch left main", began.trim()));

    // Ignoring a file does not hide that it was removed.
    repository.write(".gitignore", "build/\na.yaml").tool("git rm -q --cached a.yaml");
    sees_a_change(&repository.run(&["diff", "--base", "main", "."]));
}

#[test]
fn a_source_that_names_a_tag_is_read_at_that_tag() {
    let Some(repository) = Repository::with_history() else { return };
    let deploy = |revision: &str| {
        repository.write(
            "app.yaml",
            application("shop", &format!("source: {{{OWN}, path: shop, targetRevision: '{revision}'}}")),
        )
    };
    for tag in ["v1.0.0", "stable"] {
        deploy("v1.0.0").write("shop/a.yaml", route("a", tag)).commit().tool(&format!("git tag {tag}"));
    }
    repository.write("shop/a.yaml", route("a", "draft"));
    has_routes(&repository.render(&[]), &["shop/a v1.0.0"]).says("what is deployed is the revision v1.0.0");
    repository.run(&["diff", "--base", "HEAD", "."]).exits(0);
    has_routes(&deploy("1.x").render(&[]), &["shop/a v1.0.0"]);
    has_routes(&deploy("main").render(&[]), &["shop/a draft"]);
    has_routes(&deploy("stable").render(&[]), &["shop/a stable"]);
    sees_a_change(&repository.run(&["diff", "--base", "HEAD", "."]));

    deploy("v7.0.0").commit();
    deploy("v8.0.0").run(&["diff", "--base", "HEAD", "."]).exits(1).says("Changed, not tested: the revision v8.0.0");
}

#[test]
fn a_removed_route_that_nothing_prunes_is_said_to_stay() {
    let Some((_turn, repository)) = crate::common::cluster().zip(Repository::with_history()) else { return };
    repository.write("flux.yaml", kustomization("app", "app", "targetNamespace: shop, prune: false"));
    repository
        .write("app/a.yaml", route("a", "a.test"))
        .write("app/b.yaml", route("b", "b.test"))
        .commit()
        .tool("git rm -q app/b.yaml");
    let ran = repository.run_with_sandbox(&["diff", "--base", "HEAD", "."]);
    ran.exits(1).says("closed").says("warning left-behind: HTTPRoute/shop/b").says("flux.yaml:6");
}

#[test]
fn an_old_commit_brings_no_old_rules_and_a_guess_hides_no_edit() {
    let Some(repository) = Repository::with_history() else { return };
    repository.write("a.yaml", route("a", "a.test")).write("shop/1.0.0/b.yaml", route("b", "b.test"));
    repository.write("gatelab.yaml", "exclude: shop").commit().tool("git branch topic");
    repository.write("gatelab.yaml", "offline: true").commit().tool("git checkout -q topic");
    repository.write("shop/9.0.0/b.yaml", route("b", "b.test")).write("shop/1.0.0/b.yaml", route("b", "other.test"));
    repository.run(&["diff", "--base", "main", "."]).exits(1).says("shop/1.0.0/b.yaml is edited");
}

#[test]
fn a_move_to_another_branch_is_not_tested() {
    let Some(repository) = Repository::with_history() else { return };
    let deploy = |branch: &str| {
        repository
            .write("app.yaml", application("shop", &format!("source: {{{OWN}, path: shop, targetRevision: {branch}}}")))
    };
    deploy("main").write("shop/a.yaml", route("a", "a.test")).commit();
    deploy("HEAD").run(&["diff", "--base", "HEAD", "."]).exits(0);
    deploy("next")
        .run(&["diff", "--base", "HEAD", "."])
        .exits(1)
        .says("a source moves from the default branch to next. Changed, not tested");
}

#[test]
fn an_unrelated_edit_passes_whatever_was_guessed_or_wrong_before() {
    let Some(repository) = Repository::with_history() else { return };
    let published =
        application("shop", "source: {repoURL: registry.invalid/charts, chart: web, targetRevision: 1.0.0}");
    let twice = [published, route("a", "a.test"), route("a", "b.test")].join("---\n");
    repository.chart("web", "0.0.0").write("apps/all.yaml", twice);
    repository.run(&["render", "apps", "web"]).exits(1).says("defined-twice").says("warning assumed");
    repository
        .commit()
        .write("README.md", "")
        .run(&["diff", "--base", "HEAD", "apps", "web"])
        .exits(0)
        .says("there before the change too");
}
