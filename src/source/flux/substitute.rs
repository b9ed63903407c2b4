//! A Kustomization's `postBuild`: where its variables come from, and what stands in for those that cannot be read.

use std::cell::Cell;
use std::collections::BTreeMap;

use super::{entries, key};
use crate::model::error::Error;
use crate::model::finding::{Code, Finding, Location, Severity};
use crate::model::k8s::{FromSecret, Object, Resource, field};
use crate::source::deployment::{Index, Task};
use crate::source::helm::scalar;
use crate::source::rendered::{Contents, Gap, Rendered};
use crate::source::secrets::held_by;
use crate::source::stand_in::{self, StandIn};
use crate::source::{Renderer, envsubst, hidden, variables};

/// Why a value is not known, and the line that says so.
type Unknown = (String, Location);

#[derive(Default)]
struct Scope {
    variables: BTreeMap<String, Result<String, Unknown>>,
    /// There is a source of which not even the names are known, so any variable may be in it.
    others: Option<Unknown>,
    /// For each variable that a source declares, whether it is a Secret's or holds a value of one.
    is_secret: BTreeMap<String, bool>,
    /// One of the sources that could not be read is a Secret.
    has_unread_secret: bool,
}

impl Scope {
    /// Declares a variable of `source`, which is a ConfigMap, a Secret or the Kustomization itself.
    fn declare(&mut self, name: String, value: Result<String, Unknown>, source: &Resource) {
        let holds_secret =
            value.as_ref().is_ok_and(|text| !held_by(&text.as_str().into(), source.secrets()).is_empty());
        self.is_secret.insert(name.clone(), holds_secret || source.value.kind() == "Secret");
        self.variables.insert(name, value);
    }

    /// It holds for a value of `--var` too, which is the real one where the Secret is encrypted.
    fn is_secret(&self, name: &str) -> bool {
        self.is_secret.get(name).copied().unwrap_or(self.has_unread_secret)
    }
}

/// The secrets that an expression such as `${DOMAIN/./-}` put into an object, where it read the variable `name`.
fn filled_in(expression: &str, result: &str, (name, value): (String, String)) -> Vec<FromSecret> {
    let shown = if result == value { format!("${{{name}}}") } else { expression.into() };
    // Flux reads a filled value as YAML again, so that a list or a quoted text ends up in pieces.
    let read = crate::model::yaml::values("", &format!("value: {result}")).unwrap_or_default();
    let pieces = read.iter().flat_map(|value| field::strings(value, "")).map(|(_, text)| text);
    [result].into_iter().chain(pieces).map(|it| FromSecret { value: it.trim().into(), name: shown.clone() }).collect()
}

impl Renderer<'_> {
    fn scope(&self, task: &Task, built: &[Resource], index: &Index<'_>) -> Scope {
        let (holder, mut scope, mut optional) = (&task.resource, Scope::default(), None);
        for (field, reference) in field::each(&holder.value, "spec.postBuild.substituteFrom[]") {
            let (kind, namespace, name) = key(&holder.value, reference);
            // The first Kustomization may deploy its own variables, which were then put there by hand at first.
            let own = built
                .iter()
                .find(|it| (it.value.kind(), it.value.namespace(), it.value.name()) == (kind, namespace, name));
            let found = index
                .get(&(kind, namespace, name))
                .copied()
                .or(own)
                .cloned()
                .or_else(|| self.referent(holder, reference, index));
            scope.has_unread_secret |= kind == "Secret" && found.as_ref().is_none_or(|it| it.value.kind() != kind);
            match found {
                Some(found) if found.value.kind() == kind => {
                    let sealed = || (format!("the {kind} {name} is encrypted by SOPS"), holder.locate(&field));
                    let is_sealed = |value: &String| value.contains("ENC[AES");
                    for (name, value) in entries(&found.value) {
                        scope.declare(name, value.filter(|it| !is_sealed(it)).ok_or_else(sealed), &found);
                    }
                }
                Some(found) => {
                    scope.others = Some((
                        format!("the {kind} {name} is made from an object of kind {}", found.value.kind()),
                        holder.locate(&field),
                    ))
                }
                None => {
                    let unknown = Some((format!("the {kind} {name} is not in the repository"), holder.locate(&field)));
                    *(if reference["optional"] == true { &mut optional } else { &mut scope.others }) = unknown;
                }
            }
        }
        if scope.variables.is_empty() {
            scope.others = scope.others.or(optional);
        }
        if task.is_entry && self.is_part_of_repository {
            let why = "the Kustomization that deploys this one, and may give it variables, was not read";
            scope.others.get_or_insert_with(|| (why.into(), holder.locate("")));
        }
        let inline = holder.value["spec"]["postBuild"]["substitute"].as_object().into_iter().flatten();
        inline.for_each(|(name, value)| scope.declare(name.clone(), Ok(scalar(value)), holder));
        scope
    }

    /// False if Flux would refuse to apply any of them, which leaves a gap in `out`.
    pub(super) fn substitute(
        &self,
        task: &Task,
        built: &mut [Resource],
        index: &Index<'_>,
        out: &mut Rendered,
    ) -> bool {
        let mut scope = self.scope(task, built, index);
        // With no variable at all, Flux leaves even `$$` and defaults alone.
        let is_always = task.resource.value["spec"]["postBuild"]["substituteStrategy"] == "Always";
        if scope.variables.is_empty() && scope.others.is_none() && !is_always {
            return true;
        }
        scope.variables.extend(self.options.variables.iter().map(|(name, value)| (name.clone(), Ok(value.clone()))));
        let (holder, mut fault) = (&task.resource.value, None);
        for resource in built.iter_mut().filter(|resource| !variables::is_opted_out(&resource.value)) {
            let (mut unset, mut secrets) = (Vec::new(), Vec::new());
            variables::fill(&mut resource.value, &mut |text, field| {
                let secret_read = Cell::new(None);
                let mut seen = |expression: &str, result: &str| {
                    secrets.extend(secret_read.take().into_iter().flat_map(|read| filled_in(expression, result, read)));
                };
                let mut lookup = |name: &str, has_default: bool| {
                    let (why, at) = match (scope.variables.get(name), &scope.others) {
                        (Some(Ok(value)), _) => {
                            let value = value.replace('\n', "");
                            if scope.is_secret(name) && !value.is_empty() {
                                secret_read.set(Some((name.to_owned(), value.clone())));
                            }
                            return value;
                        }
                        (Some(Err(unknown)), _) => unknown.clone(),
                        (None, Some(unknown)) if !has_default && !name.starts_with(char::is_numeric) => unknown.clone(),
                        (None, _) => {
                            unset.extend((!has_default).then(|| (name.to_owned(), field.to_owned())));
                            return String::new();
                        }
                    };
                    let value = stand_in::value(name, field, text);
                    out.stand_ins.push(StandIn { name: name.into(), value: value.clone(), why, at, is_variable: true });
                    value
                };
                envsubst::expand_and_show(text, &mut lookup, &mut seen)
            });
            resource.add_secrets(secrets);
            let is_ours = resource.value.group().starts_with("gateway.");
            for (name, field) in unset.iter().filter(|(_, field)| is_ours || field.contains(".hostnames[")) {
                let message = format!(
                    "the Kustomization {} has no variable {name}, so Flux leaves nothing in its place",
                    holder.name()
                );
                let finding = Finding::new(
                    Code::StandIn,
                    message,
                    format!("set it in postBuild, or write $${{{name}}} where the text is meant as it stands"),
                );
                out.findings.push(Finding { severity: Severity::Warning, ..finding.at(&resource.locate(field)) });
            }
            fault = fault
                .or_else(|| variables::fault(&resource.value, "").map(|(field, why)| (resource.locate(&field), why)));
        }
        let Some((at, why)) = fault else { return true };
        let mut contents = Contents::default();
        built.iter().for_each(|resource| contents.add(hidden::in_object(&resource.value, &at.file)));
        let error = Error::input(format!("at {at}, {why}"))
            .help("fix that line, since Flux applies nothing of this Kustomization either");
        out.gaps.push(Gap::new(format!("the Kustomization {}", holder.name()), at, error).holding(contents));
        false
    }
}
