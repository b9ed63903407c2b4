//! A Kustomization's `postBuild`: where its variables come from, and what stands in for those that cannot be read.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::LazyLock;

use regex::Regex;

use super::{entries, key};
use crate::model::error::Error;
use crate::model::finding::{Code, Finding, Location, Severity};
use crate::model::k8s::unchecked::Why;
use crate::model::k8s::{FromSecret, Object, Resource, field};
use crate::source::deployment::{Index, Task};
use crate::source::helm::scalar;
use crate::source::rendered::{Contents, Gap, Rendered};
use crate::source::secrets::held_by;
use crate::source::stand_in::{self, StandIn};
use crate::source::{Renderer, envsubst, hidden, variables};

/// Why a value is not known, and the line that says so.
#[derive(Clone)]
struct Unknown {
    why: String,
    at: Location,
}

/// The variables of one Kustomization.
#[derive(Default)]
struct Scope {
    variables: BTreeMap<String, Result<String, Unknown>>,
    /// There is a source of which not even the names are known, so any variable may be in it.
    others: Option<Unknown>,
    /// For each variable that a source declares, whether it is a Secret's or holds a value of one.
    is_secret: BTreeMap<String, bool>,
    /// One of the sources that could not be read is a Secret.
    has_unread_secret: bool,
    /// One of its sources is not in the repository, even if that is an optional one.
    has_unread_source: bool,
    invalid_name: Option<Fault>,
}

/// Why Flux applies nothing of a Kustomization.
struct Fault {
    at: Location,
    error: Error,
}

impl Fault {
    fn new(at: Location, why: impl Display) -> Self {
        let help = "fix that line, since Flux applies nothing of this Kustomization either";
        Self { error: Error::input(format!("at {at}, {why}")).help(help), at }
    }
}

/// Whether a file shows that the repository's Flux takes an unset variable for an empty one. It did so before 2.9.
pub fn shows_lenient_flux(text: &str) -> bool {
    static SIGN: LazyLock<Regex> = LazyLock::new(|| {
        let signs = [
            "StrictPostBuildSubstitutions=false",
            r"kustomize-controller:v(0|1\.[0-8])\.",
            r"(flux-manifests:|fluxcd/flux2/[a-z/]*(\?ref=)?)v2\.[0-8]\.",
            r#"distribution: *\n(.*\n){0,4}? *version: *["']?v?2\.[0-8][^0-9]"#,
        ];
        Regex::new(&signs.join("|")).expect("it is valid")
    });
    text.contains("flux") && SIGN.is_match(text)
}

impl Scope {
    /// Declares a variable of `source`, which is a ConfigMap, a Secret or the Kustomization itself.
    fn declare(&mut self, name: String, value: Result<String, Unknown>, source: &Resource) {
        if name.starts_with(char::is_numeric) || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
            let why = format!("Flux refuses {name} as a variable's name, which may hold only letters, digits and `_`");
            let mut fields = ["spec.postBuild.substitute", "stringData", "data"].into_iter();
            let field = fields.find(|field| field::has(&source.value, field)).unwrap_or_default();
            self.invalid_name.get_or_insert_with(|| Fault::new(source.locate(&field::join(field, &name)), why));
        }
        let holds_secret =
            value.as_ref().is_ok_and(|text| !held_by(&text.as_str().into(), source.secrets()).is_empty());
        self.is_secret.insert(name.clone(), holds_secret || source.value.kind() == "Secret");
        self.variables.insert(name, value);
    }

    /// This also holds for a value of `--var`, which is the real one where the Secret is encrypted.
    fn is_secret(&self, name: &str) -> bool {
        self.is_secret.get(name).copied().unwrap_or(self.has_unread_secret)
    }

    /// Fills the variables of one object. Returns those that have neither a value nor a default.
    fn fill(&self, resource: &mut Resource, stand_ins: &mut Vec<StandIn>) -> Vec<Unset> {
        let mut unset = Vec::new();
        let mut secrets = Vec::new();
        variables::fill(&mut resource.value, &mut |text, field| {
            // This is the name and value of the last secret variable that the current expression has read.
            let secret_read: Cell<Option<(String, String)>> = Cell::new(None);
            let mut seen = |expression: &str, result: &str| {
                if let Some((name, value)) = secret_read.take() {
                    secrets.extend(filled_in(expression, result, &name, &value));
                }
            };
            let mut lookup = |name: &str, has_default: bool| {
                let Unknown { why, at } = match (self.variables.get(name), &self.others) {
                    (Some(Ok(value)), _) => {
                        let value = value.replace('\n', "");
                        if self.is_secret(name) && !value.is_empty() {
                            secret_read.set(Some((name.to_owned(), value.clone())));
                        }
                        return value;
                    }
                    (Some(Err(unknown)), _) => unknown.clone(),
                    (None, _) if has_default => return String::new(),
                    (None, Some(unknown)) if !name.starts_with(char::is_numeric) => unknown.clone(),
                    (None, _) => {
                        unset.push(Unset { name: name.into(), field: field.into() });
                        return String::new();
                    }
                };
                let value = stand_in::value(name, field, text);
                stand_ins.push(StandIn { name: name.into(), value: value.clone(), why, at, is_variable: true });
                value
            };
            envsubst::expand_and_show(text, &mut lookup, &mut seen)
        });
        resource.add_secrets(secrets);
        unset
    }
}

/// A variable that Flux replaces with nothing, and the field that it is in.
struct Unset {
    name: String,
    field: String,
}

impl Unset {
    fn fault(&self, resource: &Resource) -> Fault {
        let Self { name, field } = self;
        let why = format!("the variable {name} is not set, which fails the whole Kustomization since Flux 2.9");
        let Fault { at, error } = Fault::new(resource.locate(field), why);
        let help = format!(
            "set it in postBuild, or write $${{{name}}} where the text is meant as it stands; for an older Flux, pass \
             --var {name}="
        );
        Fault { at, error: error.help(help) }
    }

    fn warning(&self, kustomization: &str, resource: &Resource) -> Finding {
        let Self { name, field } = self;
        let message =
            format!("the Kustomization {kustomization} has no variable {name}, so Flux leaves nothing in its place");
        let remedy = format!("set it in postBuild, or write $${{{name}}} where the text is meant as it stands");
        let finding = Finding::new(Code::StandIn, message, remedy).at(&resource.locate(field));
        Finding { severity: Severity::Warning, ..finding }
    }
}

/// The secrets that an expression such as `${DOMAIN/./-}` put into an object, where it read the variable `name`.
fn filled_in(expression: &str, result: &str, name: &str, value: &str) -> Vec<FromSecret> {
    let shown = if result == value { format!("${{{name}}}") } else { expression.into() };
    // Flux reads a filled value as YAML again, so that a list or a quoted text ends up in pieces.
    let read = crate::model::yaml::values("", &format!("value: {result}")).unwrap_or_default();
    let pieces = read.iter().flat_map(|value| field::strings(value, "")).map(|(_, text)| text);
    [result].into_iter().chain(pieces).map(|it| FromSecret { value: it.trim().into(), name: shown.clone() }).collect()
}

impl Renderer<'_> {
    fn scope(&self, task: &Task, built: &[Resource], index: &Index<'_>) -> Scope {
        let holder = &task.resource;
        let mut scope = Scope::default();
        let mut missing_optional = None;
        for (field, reference) in field::each(&holder.value, "spec.postBuild.substituteFrom[]") {
            let (kind, namespace, name) = key(&holder.value, reference);
            let unknown = |why: &str| Unknown { why: format!("the {kind} {name} {why}"), at: holder.locate(&field) };
            // The first Kustomization may deploy its own variables. Someone applied them by hand at bootstrap.
            let own = built
                .iter()
                .find(|it| (it.value.kind(), it.value.namespace(), it.value.name()) == (kind, namespace, name));
            let deployed = index.get(&(kind, namespace, name)).copied().or(own);
            let found = deployed.cloned().or_else(|| self.referent(holder, reference, index));
            scope.has_unread_secret |= kind == "Secret" && found.as_ref().is_none_or(|it| it.value.kind() != kind);
            scope.has_unread_source |= found.is_none();
            match found {
                Some(found) if found.value.kind() == kind => {
                    for (variable, value) in entries(&found.value) {
                        let value = value.filter(|value| !value.contains("ENC[AES"));
                        scope.declare(variable, value.ok_or_else(|| unknown("is encrypted by SOPS")), &found);
                    }
                }
                Some(found) => {
                    scope.others = Some(unknown(&format!("is made from an object of kind {}", found.value.kind())));
                }
                None if reference["optional"] == true => missing_optional = Some(unknown("is not in the repository")),
                None => scope.others = Some(unknown("is not in the repository")),
            }
        }
        if scope.variables.is_empty() {
            scope.others = scope.others.or(missing_optional);
        }
        if task.is_entry && self.is_part_of_repository {
            let why = "the Kustomization that deploys this one, and may give it variables, was not read";
            scope.others.get_or_insert_with(|| Unknown { why: why.into(), at: holder.locate("") });
        }
        for (name, value) in holder.value["spec"]["postBuild"]["substitute"].as_object().into_iter().flatten() {
            scope.declare(name.clone(), Ok(scalar(value)), holder);
        }
        scope
    }

    /// Fills the variables in what a Kustomization built. Returns false, and leaves a gap in `out`, if Flux would
    /// refuse to apply the result.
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
        let mut fault = scope.invalid_name.take();
        scope.variables.extend(self.options.variables.iter().map(|(name, value)| (name.clone(), Ok(value.clone()))));
        let holder = &task.resource.value;
        let is_strict = !scope.has_unread_source && scope.others.is_none() && !self.has_lenient_flux.get();
        for resource in built.iter_mut().filter(|resource| !variables::is_opted_out(&resource.value)) {
            for unset in scope.fill(resource, &mut out.stand_ins) {
                if is_strict {
                    fault.get_or_insert_with(|| unset.fault(resource));
                } else if resource.value.group().starts_with("gateway.") || unset.field.contains(".hostnames[") {
                    out.findings.push(unset.warning(holder.name(), resource));
                }
            }
            if fault.is_none() {
                fault =
                    variables::fault(&resource.value, "").map(|(field, why)| Fault::new(resource.locate(&field), why));
            }
        }
        let Some(Fault { at, error }) = fault else { return true };
        let mut contents = Contents::default();
        for resource in built.iter() {
            contents.add(hidden::in_object(&resource.value, &at.file));
        }
        let gap = Gap::new(format!("the Kustomization {}", holder.name()), at, error).holding(contents);
        let made_of = Vec::from_iter(built.iter().map(|resource| &resource.value));
        out.gaps.push(Gap { why: Why::Broken, ..gap.made_of(made_of) });
        false
    }
}
