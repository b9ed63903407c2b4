//! `gatelab init`: a project's first scenario and its `gatelab.yaml`.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use itertools::Itertools;
use serde_json::{Map, Value, json};
use walkdir::{DirEntry, WalkDir};

use super::exit::Exit;
use crate::fetch::{Cache, Fetcher};
use crate::model::error::{Context, Error, Result};
use crate::model::finding::{Code, Finding};
use crate::model::k8s::GATEWAY_GROUP;
use crate::model::stack::{Stack, StackRequest};
use crate::model::terminal::print;
use crate::model::{inert, paths, secrets, yaml};
use crate::project::{self, config};
use crate::source::{self, Cluster};

const COMMENT_WIDTH: usize = 110;
const SCENARIO: &str = "scenarios/hello.yaml";

#[derive(clap::Args)]
pub struct Args {
    /// Where to write them
    #[arg(value_name = "DIR", default_value = ".")]
    folder: PathBuf,
}

pub async fn run(Args { folder }: Args) -> Result<Exit> {
    let stack = project::resolve(&project::catalog()?, &StackRequest::default())?;
    let mut settings = include_str!("starter/gatelab.yaml").to_owned();
    let has_manifests = has_manifests(&folder);
    let mut clusters = Vec::new();
    if has_manifests {
        settings = settings.replace("# manifests: k8s ", "manifests: .     ");
        clusters = read(&folder, &stack).await;
        // A version here would win over the one that the repository pins, and fall behind it.
        if clusters.iter().any(|cluster| cluster.pins.envoy_gateway.is_some()) {
            settings = settings
                .replace("envoy-gateway: VERSION", "# envoy-gateway: VERSION  # default: what the manifests pin");
        }
    }
    let settings = settings.replace("VERSION", &stack.envoy_gateway.version.to_string()) + &what_was_found(&clusters);
    let mut files = vec![(config::FILE, settings.as_str()), (SCENARIO, include_str!("starter/hello.yaml"))];
    let mut lines = Vec::new();
    files.retain(|(name, _)| {
        let path = folder.join(name);
        let found = [path.with_extension("yml"), path].into_iter().find(|path| path.symlink_metadata().is_ok());
        lines.extend(found.iter().map(|path| format!("kept {}, which is already there", path.display())));
        found.is_none()
    });
    if files.is_empty() {
        return Err(
            Error::input(format!("nothing to write: {}", lines.join("; "))).help("init never overwrites a file")
        );
    }
    let names_manifests = has_manifests && files.iter().any(|(name, _)| *name == config::FILE);
    let next = if names_manifests { "gatelab check".into() } else { format!("gatelab run {SCENARIO}") };
    for (name, text) in files {
        let path = folder.join(name);
        paths::refuse_outward_links(&path)?;
        let write = || {
            fs::create_dir_all(path.parent().unwrap_or(&folder))?;
            File::create_new(&path)?.write_all(text.as_bytes())
        };
        write().or_input(format_args!("cannot write {}", path.display()))?;
        lines.push(format!("wrote {}", path.display()));
    }
    let there = if folder.as_os_str() == "." { String::new() } else { format!(", in {}", folder.display()) };
    print(format_args!("{}\n\nNext{there}: {next}", lines.join("\n")))?;
    Ok(Exit::Success)
}

/// Whether a YAML file below the folder holds routes, or has Flux or Argo CD deploy what may.
fn has_manifests(folder: &Path) -> bool {
    let is_shown = |entry: &DirEntry| entry.depth() == 0 || !entry.file_name().to_string_lossy().starts_with('.');
    let files = WalkDir::new(folder).into_iter().filter_entry(is_shown).flatten().filter(|it| it.file_type().is_file());
    let mut texts = files
        .filter(|file| file.path().extension().is_some_and(|it| it == "yaml" || it == "yml"))
        .filter_map(|file| yaml::read(file.path()).ok());
    texts.any(|text| [GATEWAY_GROUP, "toolkit.fluxcd.io", "argoproj.io"].iter().any(|group| text.contains(group)))
}

/// The clusters in a folder, with its files named from there. It downloads nothing.
async fn read(folder: &Path, stack: &Stack) -> Vec<Cluster> {
    let Ok(cache) = Cache::locate() else { return Vec::new() };
    let options = source::Options { directory: folder.into(), ..source::Options::new(vec![".".into()], stack) };
    let fetcher = Fetcher::new(cache, None, true, Duration::ZERO);
    Box::pin(source::read(&options, &fetcher, |_| None)).await.unwrap_or_default()
}

/// The clusters as settings, and what was guessed or could not be read as comments, for the user to correct.
fn what_was_found(clusters: &[Cluster]) -> String {
    let mut text = String::new();
    let names = clusters.iter().map(|cluster| &cluster.name).filter(|name| !name.is_empty());
    let names: Map<String, Value> = names.map(|name| (name.clone(), json!({}))).collect();
    if !names.is_empty() {
        text += "\n# The clusters that gatelab found. Each can have `manifests`, `values`, `set`, `var`, `namespace`, `chart` and\n\
                 # `exclude` of its own.\n";
        text += &yaml::to_string(&json!({"clusters": names}));
    }
    let findings = clusters.iter().flat_map(|cluster| &cluster.manifests.findings);
    // It is offline only here, so a chart that is not in the cache needs no setting.
    let is_open = |it: &&Finding| {
        [Code::Assumed, Code::NotRendered, Code::DefinedTwice].contains(&it.code)
            && !it.message.contains(source::OFFLINE)
    };
    for finding in findings.filter(is_open).unique_by(|finding| &finding.message) {
        let comment = format!("Check this: {}. To change it: {}.", finding.message, finding.remedy);
        let comment = secrets::mask_long(&comment).replace(inert::is_special, " ");
        text += &format!("\n{}\n", textwrap::indent(&textwrap::fill(&comment, COMMENT_WIDTH), "# "));
    }
    text
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_first_scenario_is_not_taken_for_a_manifest() {
        use crate::analysis::probes::tests::{GATEWAY, manifests};
        let read = manifests(&format!("{GATEWAY}---\n{}", include_str!("starter/hello.yaml")));
        assert_eq!((read.objects.len(), read.findings), (1, Vec::new()));
    }
}
