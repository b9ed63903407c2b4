//! A chart in memory, with its dependencies, so that Helm is handed a copy and never a path into the repository.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use ignore::gitignore::GitignoreBuilder;
use serde_json::Value;

use super::{ChartSource, Published, scalar};
use crate::model::error::{Context, Error, Result};
use crate::model::k8s::{Object, Resource, field};
use crate::source::pins::{CONTROLLER_CHART, CRDS_CHART, Pin, Pins};
use crate::source::run::{self, Files};
use crate::source::tree::{File, Tree};
use crate::source::{Renderer, hidden};

/// Helm's own limit on a chart once it is unpacked.
const MAX_BYTES: u64 = 100 << 20;
const MAX_DEPTH: usize = 8;

#[derive(Default)]
pub struct Chart {
    pub digest: String,
    /// An archive is unpacked only if Helm has to run. The chart's own is under the empty name.
    files: Files,
    /// Those of its text files that are the user's, by their path in the chart.
    pub sources: BTreeMap<String, Arc<File>>,
    /// The files on disk that it was made from.
    pub paths: Vec<PathBuf>,
    pub dependencies: Vec<Dependency>,
    pub pins: Pins,
}

#[derive(Clone)]
pub struct Dependency {
    pub name: String,
    /// Under which its values stand.
    pub key: String,
    pub version: Pin,
    condition: String,
    /// Why the chart goes without it.
    pub failure: Option<Error>,
}

impl Dependency {
    pub fn is_enabled(&self, values: &Value) -> bool {
        let mut conditions = self.condition.split(',').flat_map(|path| field::values(values, path.trim()));
        conditions.find_map(Value::as_bool).unwrap_or(true)
    }
}

impl Chart {
    fn packed(archive: Vec<u8>) -> Self {
        Self { digest: run::digest([&archive]), files: [(String::new(), archive)].into(), ..Self::default() }
    }

    /// Every file, those of packed dependencies included, but for schemas that would have Helm read a URL or a file.
    pub fn unpacked(&self) -> Result<Files> {
        let (mut files, mut budget) = (Files::new(), MAX_BYTES);
        let mut open: Vec<(String, Vec<u8>)> = self.files.clone().into_iter().collect();
        while let Some((path, bytes)) = open.pop() {
            let is_in_charts = Path::new(&path).parent().is_some_and(|folder| folder.ends_with("charts"));
            if path.is_empty() || (is_in_charts && path.ends_with(".tgz")) {
                let folder = path.strip_suffix(".tgz").map_or(String::new(), |folder| format!("{folder}/"));
                open.extend(
                    unpack(&bytes, &mut budget)?.into_iter().map(|(path, bytes)| (format!("{folder}{path}"), bytes)),
                );
            } else if !path.ends_with("values.schema.json") || is_self_contained(&bytes) {
                files.insert(path, bytes);
            }
        }
        Ok(files)
    }

    /// Whether any template speaks of Gateway API, or of something that deploys more.
    pub fn may_hold_routes(&self) -> bool {
        let speaks = |text: &str| {
            hidden::mentions_gateway_api(text)
                || text.contains("kind: Application")
                || text.contains("toolkit.fluxcd.io/v")
        };
        let is_template = |path: &str| path.starts_with("templates/") || path.contains("/templates/");
        self.unpacked().map_or(true, |files| {
            files.iter().any(|(path, bytes)| is_template(path) && speaks(&String::from_utf8_lossy(bytes)))
        })
    }
}

/// The files below the top folder of a `.tgz`.
fn unpack(archive: &[u8], budget: &mut u64) -> Result<Files> {
    let reading = "it is not a chart's archive";
    let mut tar = tar::Archive::new(flate2::read::GzDecoder::new(archive).take(2 * MAX_BYTES));
    let mut files = Files::new();
    for member in tar.entries().or_input(reading)? {
        let mut member = member.or_input(reading)?;
        *budget = budget.checked_sub(member.size().saturating_add(512)).ok_or_else(too_large)?;
        let path = String::from_utf8_lossy(&member.path_bytes()).into_owned();
        if let Some((_, path)) =
            path.split_once('/').filter(|(_, path)| !path.is_empty() && member.header().entry_type().is_file())
        {
            member.read_to_end(files.entry(path.into()).or_default()).or_input(reading)?;
        }
    }
    Ok(files)
}

fn too_large() -> Error {
    Error::input(format!("it is larger than the limit of {} MiB", MAX_BYTES >> 20))
}

fn is_self_contained(schema: &[u8]) -> bool {
    // One that is not JSON is for Helm to complain about, unless its parser might be more lenient.
    let Ok(mut schema) = serde_json::from_slice::<Value>(schema) else {
        return !schema.contains(&b'$') && !schema.contains(&b'\\');
    };
    let mut is_contained = true;
    field::visit(&mut schema, &mut |part| {
        let references = ["$ref", "$dynamicRef", "$recursiveRef"].into_iter().filter_map(|key| part.get(key)?.as_str());
        let dialect = part.get("$schema").and_then(Value::as_str).and_then(|url| url.split_once("://"));
        is_contained &= references.into_iter().all(|to| to.starts_with('#'))
            && part
                .get("$schema")
                .is_none_or(|it| !it.is_string() || dialect.is_some_and(|(_, at)| at.starts_with("json-schema.org/")));
    });
    is_contained
}

impl Renderer<'_> {
    /// The chart of `--chart NAME=PATH` if there is one, and otherwise that at `source`.
    pub async fn chart(&self, name: &str, source: &ChartSource) -> Result<Rc<Chart>> {
        Box::pin(self.chart_at_depth(name, source, 0)).await
    }

    async fn chart_at_depth(&self, name: &str, source: &ChartSource, depth: usize) -> Result<Rc<Chart>> {
        let (tree, path) = match self.own_charts.get(name).unwrap_or(source) {
            ChartSource::Unknown(error) => return Err(error.clone()),
            ChartSource::Published(published) => {
                let pull = async || Ok(Rc::new(Chart::packed(self.pull(published).await?)));
                return self.charts.once(&format!("{published:?}"), pull).await;
            }
            ChartSource::Local(tree, path) => (tree.clone(), path.clone()),
            ChartSource::Git { url, revision, path } => {
                let tree = self.repository(url, revision, path).await?;
                (tree.clone(), tree.join(path))
            }
        };
        let real = tree.resolve(&path)?;
        if depth > MAX_DEPTH {
            return Err(Error::input(format!("its dependencies are nested deeper than the limit of {MAX_DEPTH}")));
        }
        // The depth is in the key, so that charts which depend on each other do not wait for each other.
        self.charts
            .once(&format!("{} {depth}", real.display()), async || {
                Box::pin(self.load(&tree, &real, depth)).await.map(Rc::new)
            })
            .await
    }

    async fn load(&self, tree: &Tree, folder: &Path, depth: usize) -> Result<Chart> {
        let mut budget = MAX_BYTES;
        let mut read = |path: &Path| {
            let reading = || format!("cannot read {}", tree.name(path));
            budget = budget.checked_sub(path.metadata().or_input(reading())?.len()).ok_or_else(too_large)?;
            std::fs::read(path).or_input(reading())
        };
        if folder.is_file() {
            return Ok(Chart::packed(read(folder)?));
        }
        let manifest = tree.read(&folder.join("Chart.yaml"))?;
        let mut ignored = GitignoreBuilder::new(folder);
        for line in tree.read(&folder.join(".helmignore")).iter().flat_map(|file| file.text.lines()) {
            // Helm reads the file again, and complains of what is wrong in it.
            let _ = ignored.add_line(None, line);
        }
        let ignored = ignored.build().or_input("cannot use .helmignore")?;
        let mut chart = Chart::default();
        for found in tree.walk(folder, |path, is_folder| !ignored.matched(path, is_folder).is_ignore())? {
            let (real, path) =
                (found.real?, found.path.strip_prefix(folder).unwrap_or(&found.path).display().to_string());
            if found.is_folder {
                continue;
            }
            let is_text = crate::model::yaml::is_file_name(&real);
            if let Some(file) = is_text.then(|| tree.read_named(&real).ok()).flatten().filter(|file| file.is_users) {
                if path.starts_with("crds/") {
                    chart.pins.crds(&file);
                }
                chart.sources.insert(path.clone(), file);
            }
            chart.files.insert(path, read(&real)?);
            chart.paths.push(real);
        }
        let (name, list) = match tree.read(&folder.join("requirements.yaml")) {
            Ok(older) => ("requirements", older),
            Err(_) => ("Chart", manifest),
        };
        if let Some(list) =
            list.resources(&list.at(0))?.pop().filter(|list| !list.value.items("/dependencies").is_empty())
        {
            let lock = tree.read(&folder.join(format!("{name}.lock"))).ok();
            let lock = lock.and_then(|lock| Some(lock.documents().ok()?.first()?.value.clone())).unwrap_or_default();
            let value = self.add_dependencies(&mut chart, tree, folder, &list, &lock, depth).await;
            chart.files.insert(format!("{name}.yaml"), value.to_string().into());
        }
        chart.digest = run::digest_of_files(&chart.files);
        Ok(chart)
    }

    /// Does what `helm dependency build` would, and gives the list without those that cannot be had.
    async fn add_dependencies(
        &self,
        chart: &mut Chart,
        tree: &Tree,
        folder: &Path,
        list: &Resource,
        lock: &Value,
        depth: usize,
    ) -> Value {
        let mut kept = Vec::new();
        let vendored: Vec<String> =
            chart.files.keys().filter_map(|path| path.strip_prefix("charts/")).map(String::from).collect();
        for (index, entry) in list.value.items("/dependencies").iter().enumerate() {
            let (name, repository, asked) = (entry.text("/name"), entry.text("/repository"), scalar(&entry["version"]));
            let locked = lock
                .items("/dependencies")
                .iter()
                .filter(|locked| locked["name"] == name)
                .map(|locked| locked.text("/version"));
            let version = crate::source::range::highest(&asked, locked).unwrap_or(&asked);
            let is_it = |rest: &str| {
                rest.starts_with('/')
                    || rest
                        .strip_prefix('-')
                        .is_some_and(|rest| rest.trim_start_matches('v').starts_with(char::is_numeric))
            };
            let source = match repository.strip_prefix("file://") {
                _ if vendored.iter().filter_map(|path| path.strip_prefix(name)).any(is_it) => None,
                Some(path) => Some(ChartSource::Local(tree.clone(), folder.join(path))),
                None if repository.contains("://") => {
                    Some(ChartSource::Published(Published::new(repository, name, version)))
                }
                None if repository.is_empty() && !vendored.is_empty() => None,
                None => Some(ChartSource::Unknown(
                    Error::input("it is not in charts/, and its repository is no URL")
                        .help("run `helm dependency build`"),
                )),
            };
            let (mut entry, mut failure) = (entry.clone(), None);
            match source {
                None => kept.push(entry.clone()),
                Some(_) if [CONTROLLER_CHART, CRDS_CHART].contains(&name) => {}
                Some(source) => match self.chart_at_depth(name, &source, depth + 1).await {
                    Ok(inner)
                        if inner.files.values().chain(chart.files.values()).map(Vec::len).sum::<usize>() as u64
                            > MAX_BYTES =>
                    {
                        failure = Some(too_large())
                    }
                    Ok(inner) => {
                        let place = |path: &String| {
                            if path.is_empty() { format!("charts/{name}.tgz") } else { format!("charts/{name}/{path}") }
                        };
                        let key = entry["alias"].as_str().unwrap_or(name);
                        chart.files.extend(inner.files.iter().map(|(path, bytes)| (place(path), bytes.clone())));
                        chart.sources.extend(
                            inner.sources.iter().map(|(path, file)| (format!("charts/{key}/{path}"), file.clone())),
                        );
                        chart.paths.extend(inner.paths.iter().cloned());
                        chart.pins.absorb(inner.pins.clone());
                        failure = inner.dependencies.iter().find_map(|nested| nested.failure.clone());
                        // It is the version that was asked for, or else the one that the user put in its place.
                        field::set(&mut entry, "version", ">=0.0.0-0");
                        kept.push(entry.clone());
                    }
                    Err(error) => failure = Some(error),
                },
            }
            chart.dependencies.push(Dependency {
                name: name.into(),
                key: entry["alias"].as_str().unwrap_or(name).into(),
                version: Pin { version: version.into(), at: list.locate(&format!("dependencies[{index}].version")) },
                condition: entry.text("/condition").into(),
                failure,
            });
        }
        let mut value = list.value.clone();
        value["dependencies"] = kept.into();
        value
    }
}

/// The source for a chart that the user named with `--chart`. Its `file://` dependencies may lie around it.
pub fn named(path: &Path, repository: &Tree) -> Result<ChartSource> {
    let real = path.canonicalize().or_input(format_args!("cannot read {}", path.display()))?;
    if repository.resolve(&real).is_ok() {
        return Ok(ChartSource::Local(repository.clone(), real));
    }
    let root = crate::model::paths::git_root(&real).or(real.parent()).unwrap_or(&real);
    Ok(ChartSource::Local(Tree::foreign(root.into()), real))
}
