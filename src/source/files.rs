//! Reads plain YAML and JSON files, and names those that cannot be read.

use super::rendered::{Gap, Rendered};
use super::tree::File;
use super::variables::{self, Variables};
use super::{deployment, discover, hidden};
use crate::model::error::{Error, Result};
use crate::model::finding::{Code, Finding, Location, Severity};
use crate::model::k8s::unchecked::{Why, digest_of_text};
use crate::model::k8s::{Object, Resource};
use crate::model::yaml::{self, Document};

const OR_EXCLUDE: &str = ", or leave it out with --exclude";

/// The objects of a file. A file that does not parse is an error if the user named it, or if it mentions Gateway
/// API or deploys folders. Otherwise it is a gap.
pub fn objects(file: &File, is_named: bool, wanted_at: &Location, out: &mut Rendered) -> Vec<Resource> {
    out.files.insert(file.path.clone());
    let mention = hidden::first_mention(file).map(|at| if file.is_users { at } else { wanted_at.clone() });
    if hidden::is_template(file, file.documents().ok()) {
        out.skip("template");
        let error = Error::input("a template that no chart or Application renders")
            .help("render it with `--render 'COMMAND'`, or pipe the rendered YAML to `gatelab check -`");
        if let Some(at) = mention {
            out.gaps.push(Gap::new(&file.name, at, error).holding(hidden::in_file(file)));
        }
        return Vec::new();
    }
    match file.objects(wanted_at) {
        Ok(objects) => {
            if let Some((key, line)) = first_repeated_key(file.documents().unwrap_or_default(), &file.text) {
                let at = if file.is_users { Location::new(file.name.clone(), line) } else { wanted_at.clone() };
                out.findings.push(repeated_key(&key, &at));
            }
            return objects;
        }
        Err(error) if !file.is_users => {
            out.gaps.push(Gap::new(&file.name, wanted_at.clone(), error).holding(hidden::in_file(file)));
        }
        Err(error) if is_named => out.errors.push(error),
        Err(error) if mention.is_some() || discover::may_deploy(file) => {
            out.unparsed.push(unparsed(file, error).holding(hidden::in_file(file)));
        }
        Err(error) => unreadable(&file.name, error, out),
    }
    Vec::new()
}

/// The first key that a mapping has twice, and its line, in a text with objects of Gateway API or Envoy Gateway.
pub fn first_repeated_key(documents: &[Document], text: &str) -> Option<(String, u32)> {
    documents.iter().find(|document| document.value.group().starts_with("gateway."))?;
    yaml::first_repeated_key(text)
}

pub fn repeated_key(key: &str, at: &Location) -> Finding {
    let message =
        format!("the key `{key}` is given twice. gatelab took the later one, but kustomize and Flux refuse that");
    Finding::new(Code::ObjectRejected, message, "remove one of them").severity(Severity::Warning).at(at)
}

/// As `objects`, with the variables of `--var` filled.
pub fn filled_objects(file: &File, is_named: bool, variables: &Variables, out: &mut Rendered) -> Vec<Resource> {
    if file.text.contains("${") && file.documents().is_err() {
        let filled = File::stream(&file.name, variables::fill_text(&file.text, variables));
        if filled.documents().is_ok() {
            out.files.insert(file.path.clone());
            return objects(&filled, is_named, &file.at(0), out);
        }
    }
    let mut resources = objects(file, is_named, &file.at(0), out);
    fill(&mut resources, variables);
    resources
}

/// Fills the variables of `--var`. Those in a Kustomization or an Application are left for its controller.
pub fn fill(resources: &mut [Resource], variables: &Variables) {
    for resource in resources.iter_mut().filter(|resource| !deployment::applies_folders(&resource.value)) {
        variables::fill_plain(&mut resource.value, variables);
    }
}

/// The gap for a manifest of the user's that is not valid YAML.
pub fn unparsed(file: &File, error: Error) -> Gap {
    Gap { why: Why::Unparsed, ..gap_for(&file.name, error).made_of(digest_of_text(&file.text)) }
}

/// Names a file that is not text, not YAML, or not to be opened.
pub fn unreadable(name: &str, error: Error, out: &mut Rendered) {
    out.skip("not YAML");
    out.gaps.push(gap_for(name, error));
}

/// As `unreadable`, for a file of which a glimpse could be had. It is only a note if that shows no sign of a manifest.
pub fn not_text(glimpse: &File, error: Error, out: &mut Rendered) {
    out.skip("not YAML");
    let gap = gap_for(&glimpse.name, error);
    // UTF-16 has a NUL beside each letter.
    let letters = File::stream(&glimpse.name, glimpse.text.replace('\0', ""));
    out.gaps.push(if glimpse.text.starts_with(yaml::GIT_CRYPT) {
        gap
    } else if may_be_a_manifest(&letters.text) {
        gap.holding(hidden::in_file(&letters))
    } else {
        Gap { is_note: true, ..gap }
    });
}

pub fn may_be_a_manifest(text: &str) -> bool {
    text.contains("apiVersion") || hidden::mentions_gateway_api(text)
}

fn gap_for(name: &str, error: Error) -> Gap {
    Gap::new(name, place_of(name, &error), or_leave_it_out(error))
}

/// The line at which reading or parsing a file failed.
pub fn place_of(name: &str, error: &Error) -> Location {
    let line = error.message.strip_prefix(name).and_then(|rest| rest.split(':').nth(1)?.parse().ok());
    Location::new(name, line.unwrap_or(1))
}

fn or_leave_it_out(error: Error) -> Error {
    let help = error.help.as_deref().unwrap_or("fix it").trim_end_matches(OR_EXCLUDE).to_owned();
    error.help(help + OR_EXCLUDE)
}

/// The values in a file for a chart. An empty file has none.
pub fn values(file: &File, wanted_at: &Location, out: &mut Rendered) -> Result<Vec<Resource>> {
    out.files.insert(file.path.clone());
    out.accounted.insert(file.name.clone());
    let values = file.resources(wanted_at)?;
    // A template could print its data, and nothing would know to mask that.
    match values.iter().find(|it| it.value.kind() == "Secret" && it.value["apiVersion"] == "v1") {
        Some(secret) => Err(secret.error("kind", "this is a Secret, and not a chart's values")),
        None => Ok(values),
    }
}
