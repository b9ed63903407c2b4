//! Accounts for every route and policy in the repository that went into no cluster, and says why.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::charts::version_folder;
use super::clusters::{ENVIRONMENTS, PARENTS};
use super::inputs::{Input, Kind};
use crate::model::error::Error;
use crate::model::k8s::unchecked;
use crate::model::{shell, yaml};
use crate::source::kustomize::is_kustomization;
use crate::source::rendered::{Contents, Gap, RENDER_IT, Rendered};
use crate::source::tree::{File, is_hidden};
use crate::source::{Renderer, hidden};

/// The names of folders whose manifests are most likely not deployed.
const DOCUMENTATION: [&str; 18] = [
    ".archive",
    "archive",
    "archived",
    "design",
    "doc",
    "docs",
    "documentation",
    "e2e",
    "example",
    "examples",
    "proposals",
    "sample",
    "samples",
    "spec",
    "specs",
    "test",
    "testdata",
    "tests",
];

/// The endings of files in languages that only another program can render, each with the language.
const LANGUAGES: [(&str, &str); 15] = [
    ("tf", "Terraform"),
    ("tofu", "Terraform"),
    ("tftpl", "Terraform"),
    ("jsonnet", "jsonnet"),
    ("libsonnet", "jsonnet"),
    ("cue", "CUE"),
    ("pkl", "Pkl"),
    ("k", "KCL"),
    ("nix", "Nix"),
    ("gotmpl", "a template language"),
    ("tpl", "a template language"),
    ("tmpl", "a template language"),
    ("template", "a template language"),
    ("j2", "a template language"),
    ("jinja", "a template language"),
];

const HELMFILES: [&str; 3] = ["helmfile.yaml", "helmfile.yml", "helmfile.yaml.gotmpl"];

const RENDER_JSONNET: &str = r#"if you trust it, pass --render 'grep -rlF --include=*.jsonnet gateway. . | while read -r file; do echo ---; jsonnet "$file"; done'"#;

const NAME_IT: &str = "name it to check it too, or leave it out with --exclude";

impl Renderer<'_> {
    /// Whether a path is below a folder such as `docs`. A cluster or an app with such a name is not one.
    pub(super) fn is_documentation(&self, path: &Path) -> bool {
        let Some(top) = self.named_folders.iter().find(|folder| path.starts_with(folder)) else { return false };
        let is_deployed = |folder: &Path| {
            let is_sibling = |name: &&str| *name != "test" && folder.with_file_name(name).is_dir();
            folder.parent().is_some_and(|parent| PARENTS.iter().chain(&["apps"]).any(|name| parent.ends_with(name)))
                || (folder.ends_with("test") && ENVIRONMENTS.iter().any(is_sibling))
        };
        let mut folders = path.ancestors().skip(1).take_while(|folder| folder != top && folder.starts_with(top));
        folders.any(|folder| DOCUMENTATION.iter().any(|name| folder.ends_with(name)) && !is_deployed(folder))
    }

    /// Reports what holds routes or policies and went into no cluster. `used` are the files that went into one.
    pub fn account_for(&self, left_out: &[Input], used: &HashSet<PathBuf>) -> Rendered {
        let mut out = Rendered::default();
        let mut seen: HashSet<&PathBuf> = used.iter().collect();
        for input in left_out.iter().filter(|input| !used.contains(&input.path)) {
            out.skip(if input.kind == Kind::Unused { "left out of a kustomization" } else { "not deployed" });
            let files: Vec<&File> = input.files.iter().filter(|file| seen.insert(&file.path)).map(|it| &**it).collect();
            out.gaps.extend(self.left_out(input, &files));
        }
        let others = self.other_files();
        out.gaps
            .extend(others.iter().filter(|path| !seen.contains(path)).filter_map(|path| self.unread_file(path, used)));
        // With --render, the user's own command is taken to render these.
        if self.options.commands.is_empty() {
            let helmfiles: Vec<&PathBuf> =
                others.iter().filter(|path| is_helmfile(path) && !self.is_documentation(path)).collect();
            let is_nested = |path: &Path| helmfiles.iter().any(|other| is_above(other, path));
            let gaps = helmfiles.iter().filter(|path| !is_nested(path)).filter_map(|path| {
                let folder = path.parent()?;
                Some(self.helmfile(path)?.made_of(self.digest_of_values_under(folder, &others)))
            });
            out.gaps.extend(gaps.unique_by(|gap| gap.subject.clone()));
        }
        out
    }

    /// The gap to report for an input that nothing deploys, if it holds routes or policies.
    fn left_out(&self, input: &Input, files: &[&File]) -> Option<Gap> {
        let mut contents = Contents::default();
        let mut holders = Vec::new();
        for &file in files {
            let in_file = hidden::in_file(file);
            if !in_file.is_empty() {
                holders.push(file);
            }
            contents.add(in_file);
        }
        contents.names.clear();
        if input.kind == Kind::Unused {
            let has_objects =
                |file: &&File| file.text.contains("apiVersion") && !file.text.contains("CustomResourceDefinition");
            holders.extend(files.iter().copied().filter(has_objects));
        }
        if input.kind == Kind::Chart {
            holders.extend(files.iter().copied().filter(|file| hidden::has_an_object(&file.text)));
        }
        let at = holders.into_iter().find_map(hidden::first_mention)?;
        let path = if matches!(input.kind, Kind::File | Kind::Unused) { &input.path } else { input.folder() };
        let (is_note, error) = if let Some(revision) = self.own.pin_of(path) {
            let cause = format!("what is deployed is the revision {revision}, and not the working tree");
            (true, Error::input(cause).help("an edit is tested once the revision moves; name the path to check it now"))
        } else if self.is_documentation(&input.path) {
            (true, documentation())
        } else if version_folder(path).is_some() {
            (
                true,
                Error::input(
                    "there are several versions, and only one that is deployed or else the highest is checked",
                )
                .help(NAME_IT),
            )
        } else if is_kustomization(&input.path) && input.kind == Kind::Unused {
            (false, Error::input("a component that nothing uses").help("add it to `components`, or pass --exclude"))
        } else if input.kind == Kind::Unused {
            let error = Error::input("left out by the kustomization in the same folder");
            (false, error.help("add it to `resources`, or name the file itself"))
        } else if input.kind == Kind::Chart {
            (false, Error::input("no release that could be read installs it").help(NAME_IT))
        } else {
            (false, Error::input("no Kustomization or Application deploys it").help(NAME_IT))
        };
        // A chart's templates can take in any of its files, such as a script.
        let is_read = |path: &Path, _| input.kind == Kind::Chart && path.extension().is_none_or(|it| it != "md");
        let in_chart = self.tree.walk(input.folder(), is_read).unwrap_or_default().into_iter();
        let in_chart = Vec::from_iter(in_chart.filter_map(|found| self.tree.read(&found.path).ok()));
        let texts = files.iter().map(|file| &file.text).chain(in_chart.iter().map(|file| &file.text));
        let made_of = Vec::from_iter(texts.map(|text| unchecked::digest_of_text(text)));
        let gap = Gap::new(self.tree.name(path), at, error).holding(contents).made_of(made_of);
        Some(Gap { is_source: false, is_note, ..gap })
    }

    /// The files that are no inputs: those in hidden folders, and those that are not YAML. What git ignores is not
    /// part of the repository.
    pub(super) fn other_files(&self) -> Vec<PathBuf> {
        let mut paths = Vec::new();
        for folder in &self.named_folders {
            let mut walk = ignore::WalkBuilder::new(folder);
            walk.hidden(false).ignore(false).git_global(false).sort_by_file_name(Ord::cmp).filter_entry(|entry| {
                let name = entry.file_name().to_string_lossy();
                !name.starts_with(".gitlab")
                    && ![".git", ".github", ".gitea", ".circleci", ".terraform", ".venv", "node_modules"]
                        .contains(&&*name)
            });
            let is_in_hidden = |path: &Path| path.ancestors().take_while(|it| it != folder).any(is_hidden);
            let is_other = |path: &PathBuf| {
                is_helmfile(path) || language(path).is_some() || (yaml::is_file_name(path) && is_in_hidden(path))
            };
            let files = walk.build().flatten().filter(|entry| entry.file_type().is_some_and(|kind| kind.is_file()));
            paths.extend(files.map(ignore::DirEntry::into_path).filter(is_other).filter(|it| !self.exclusions.has(it)));
        }
        paths
    }

    /// The gap for a file of Terraform that holds routes or policies, installs the controller, or applies a file of `used`.
    fn terraform_file(&self, file: &File, used: &HashSet<PathBuf>) -> Option<Gap> {
        let contents = hidden::in_program(file);
        let applies = |path: &PathBuf| {
            let is_named = path.file_name().is_some_and(|name| file.text.contains(&format!("{}\"", name.display())));
            is_named && self.tree.read(path).is_ok_and(|applied| hidden::mentions_gateway_api(&applied.text))
        };
        let mention = hidden::first_mention(file).filter(|_| !contents.is_empty()).or_else(|| {
            let own = ["gateway-helm", "_route_v1\" \"", "resource \"kubernetes_gateway"]
                .iter()
                .find_map(|word| file.text.find(word));
            Some(file.at(own.or_else(|| file.text.find("_manifest\" \"").filter(|_| used.iter().any(applies)))?))
        });
        let error = Error::input("written in Terraform, which gatelab does not run")
            .help("pass its plan, as in `tofu show -json PLAN | gatelab check -`, or to `gatelab diff --plan -`");
        let gap = Gap::new(&file.name, mention.filter(|_| !self.has_plan.get())?, error).holding(contents);
        Some(Gap { is_source: false, ..gap })
    }

    fn unread_file(&self, path: &Path, used: &HashSet<PathBuf>) -> Option<Gap> {
        let file = self.tree.glimpse(path)?;
        if language(path) == Some("Terraform") && self.options.commands.is_empty() && !self.is_documentation(path) {
            return self.terraform_file(&file, used);
        }
        let at = hidden::first_mention(&file)?;
        let (contents, error) = match language(path) {
            None if is_helmfile(path) => return None,
            Some(_) if is_a_charts_helper(path) => return None,
            None => (hidden::in_file(&file), Error::input("hidden, and not deployed").help(NAME_IT)),
            Some(language) => {
                let error = Error::input(format!("written in {language}, which gatelab does not run"));
                (hidden::in_program(&file), error.help(if language == "jsonnet" { RENDER_JSONNET } else { RENDER_IT }))
            }
        };
        let is_rendered = language(path).is_some() && !self.options.commands.is_empty();
        let (is_note, error) = if self.is_documentation(path) {
            (true, documentation())
        } else if is_rendered {
            (true, rendered_by_command())
        } else {
            (false, error)
        };
        let gap = Gap { is_source: false, is_note, ..Gap::new(&file.name, at, error) };
        (!contents.is_empty() || hidden::has_an_object(&file.text)).then(|| gap.holding(contents))
    }

    /// The gap for the topmost helmfile above a chart. That is most likely where the chart gets its values.
    pub(super) fn helmfile_above(&self, chart: &Path) -> Option<Gap> {
        let folders = chart.ancestors().take_while(|folder| folder.starts_with(&self.tree.base));
        let files = folders.flat_map(|folder| HELMFILES.map(|name| folder.join(name)));
        self.helmfile(&files.filter(|file| file.is_file()).last()?)
    }

    /// A helmfile can take values from any template or plain YAML below its folder.
    fn digest_of_values_under(&self, folder: &Path, others: &[PathBuf]) -> Vec<u64> {
        let is_template = |path: &&PathBuf| is_helmfile(path) || path.extension().is_some_and(|it| it == "gotmpl");
        let yaml_files = self.scan(folder, &mut Rendered::default()).unwrap_or_default();
        let paths = others.iter().filter(is_template).filter(|path| path.starts_with(folder)).chain(&yaml_files);
        let files = paths.filter_map(|path| self.tree.glimpse(path));
        let values = files.filter(|file| !file.text.lines().any(|line| line.starts_with("apiVersion:")));
        values.map(|file| unchecked::digest_of_text(&file.text)).sorted().collect()
    }

    fn helmfile(&self, path: &Path) -> Option<Gap> {
        let file = self.tree.glimpse(path)?;
        let state = path.parent().filter(|folder| folder.ends_with("helmfile.d")).unwrap_or(path);
        if !self.options.commands.is_empty() {
            let gap = Gap::new(self.tree.name(state), file.at(0), rendered_by_command());
            return Some(Gap { is_note: true, ..gap });
        }
        let command = shell::line(["helmfile", "template", "-f", &self.tree.name(state)]);
        let error = Error::input("rendered by helmfile, which can run commands and so runs only if you ask").help(
            format!("if you trust it, pass --render {}, with its -e for an environment", shell::line([&command])),
        );
        Some(Gap::new(self.tree.name(state), file.at(0), error))
    }
}

fn rendered_by_command() -> Error {
    Error::input("taken to be rendered by --render").help("if it is not, add a --render for it")
}

fn documentation() -> Error {
    Error::input("taken for documentation or tests, by the name of a folder").help("name it to check it too")
}

fn language(path: &Path) -> Option<&'static str> {
    let ending = path.extension()?;
    LANGUAGES.iter().find(|(known, _)| ending == *known).map(|(_, language)| *language)
}

fn is_a_charts_helper(path: &Path) -> bool {
    path.ancestors().any(|folder| folder.ends_with("templates") && folder.with_file_name("Chart.yaml").is_file())
}

fn is_helmfile(path: &Path) -> bool {
    HELMFILES.iter().any(|name| path.ends_with(name))
        || path.parent().is_some_and(|folder| folder.ends_with("helmfile.d"))
}

/// Whether a file is in a folder above that of another.
fn is_above(upper: &Path, lower: &Path) -> bool {
    upper.parent() != lower.parent() && upper.parent().is_some_and(|folder| lower.starts_with(folder))
}
