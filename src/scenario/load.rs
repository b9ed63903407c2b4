//! Finds the scenarios that the command line names.

use std::collections::HashSet;
use std::path::Path;

use itertools::Itertools;

use super::build;
use super::model::Scenario;
use super::source::{self, File, SCENARIOS, Source};
use crate::model::error::{Error, Result};
use crate::model::yaml;

/// The names of the built-in suites.
fn suites() -> Vec<&'static str> {
    SCENARIOS.dirs().filter_map(|suite| suite.path().to_str()).sorted().collect()
}

/// Reads and checks suites, files and folders; with no target, every built-in suite. All bad files are named at once.
pub fn load(targets: &[String], filter: Option<&str>) -> Result<Vec<Scenario>> {
    let mut sources = Vec::new();
    if targets.is_empty() {
        sources.extend(suites().into_iter().flat_map(built_in));
    }
    for target in targets {
        sources.extend(find(target)?);
    }
    let mut seen = HashSet::new();
    sources.retain(|source| seen.insert((source.file.path.clone(), source.file.text.clone())));

    let mut scenarios = Vec::new();
    let mut errors = Vec::new();
    for source in sources {
        match build::scenarios(&source) {
            Ok(found) => scenarios.extend(found),
            Err(error) => errors.push(error.to_string()),
        }
    }
    if !errors.is_empty() {
        return Err(Error::input(errors.join("\n")));
    }
    if let Some(filter) = filter {
        let wanted = filter.to_lowercase();
        let count = scenarios.len();
        scenarios.retain(|scenario| scenario.labels().iter().any(|label| label.to_lowercase().contains(&wanted)));
        if scenarios.is_empty() {
            let error = Error::input(format!("--filter {filter:?} matches none of the {count} scenarios"));
            return Err(error.help("`gatelab list` shows their names"));
        }
    }
    Ok(scenarios)
}

/// Whether a command's argument names scenarios, where it could also name manifests.
pub fn is_named_by(target: &str) -> bool {
    let path = Path::new(target);
    let has_steps = |text: &str| match yaml::values(target, text) {
        Ok(documents) => documents.iter().any(|it| it.get("steps").is_some() && it.get("kind").is_none()),
        Err(_) => text.lines().any(|line| line.starts_with("steps:")),
    };
    if path.is_dir() {
        source::read_folder(path, usize::MAX).is_ok_and(|files| files.iter().any(|file| has_steps(&file.text)))
    } else if path.is_file() {
        yaml::read(path).is_ok_and(|text| has_steps(&text))
    } else {
        target != "-" && !path.exists()
    }
}

impl Scenario {
    /// `SUITE/FILE` without the file's ending, which also names a built-in scenario on the command line.
    pub fn id(&self) -> String {
        format!("{}/{}", self.suite, self.source.file.path.file_stem().unwrap_or_default().display())
    }

    fn labels(&self) -> [String; 2] {
        [format!("{}/{}", self.suite, self.name), self.id()]
    }
}

/// The user's own files come first, so that a built-in suite never passes in their place.
fn find(target: &str) -> Result<Vec<Source>> {
    let path = Path::new(target);
    let suite = built_in(target);
    if path.is_dir() {
        let files = source::read_folder(path, usize::MAX)?.into_iter().filter(may_be_scenario);
        let own: Vec<Source> = files.map(Source::found).collect();
        let sources = if own.is_empty() { suite } else { own };
        if sources.is_empty() {
            let help = "a scenario is a YAML file with `steps`; for plain manifests, use `gatelab check`";
            return Err(Error::input(format!("{target} holds no scenario")).help(help));
        }
        return Ok(sources);
    }
    let is_own_file = path.is_file() && yaml::is_file_name(path);
    if !suite.is_empty() && !is_own_file {
        Ok(suite)
    } else if path.exists() {
        Ok(vec![Source::new(File::read(path)?, false)])
    } else if yaml::is_file_name(path) {
        Err(Error::input(format!("{target}: no such file")))
    } else {
        let error = Error::input(format!("{target} is not a built-in suite, a file or a folder"));
        Err(error.help(format!("{} (`gatelab list` shows the suites)", yaml::suggest(target, suites()))))
    }
}

/// A suite, or one scenario as `SUITE/FILE`.
fn built_in(target: &str) -> Vec<Source> {
    let mut files: Vec<_> = match SCENARIOS.get_dir(target) {
        Some(suite) => suite.files().collect(),
        None => SCENARIOS.get_file(format!("{target}.yaml")).into_iter().collect(),
    };
    files.sort_by_key(|file| file.path().file_stem());
    files.into_iter().map(|file| Source::new(File::built_in("scenarios", file), true)).collect()
}

/// Tells scenarios from the manifests, settings and reports in the same folder. A file that cannot be parsed counts as
/// a scenario, so that its error is reported.
fn may_be_scenario(file: &File) -> bool {
    let text = super::namespaces::Namespaces::new("ns").fill(&file.text);
    let Ok(documents) = yaml::values("", &text) else { return true };
    documents.iter().any(|document| {
        let has = |key| document.get(key).is_some();
        has("steps") || (!has("apiVersion") && ["name", "needs", "backends", "certificates"].into_iter().any(has))
    })
}
