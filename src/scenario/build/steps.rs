//! Reads the steps in order.

use indexmap::IndexMap;
use serde_json::{Value, json};

use super::applied::Applied;
use super::hosts::Hosts;
use super::objects::{Given, Inventory};
use super::scope::{Scope, Written};
use super::{Reader, expect, keys};
use crate::model::error::Result;
use crate::model::k8s::{Object, ObjectRef};
use crate::model::yaml::Document;
use crate::scenario::format::{self, Refusal, TextOr, VERBS};
use crate::scenario::judge::{Conditions, Parent, Shape};
use crate::scenario::matcher::Matcher;
use crate::scenario::model::{Action, Script, Step};

impl Reader {
    pub(super) fn steps(&mut self, file: &Document, steps: Vec<format::Step>, script: &Script) -> Result<Vec<Step>> {
        // Every manifest is read first, since a step may name a namespace or an object that a later one brings.
        let mut all = Vec::new();
        for (document, keys) in (0..).map_while(|index| file.part(&format!("steps[{index}]"))).zip(steps) {
            let verb = verb(&document)?;
            self.refuse_changes(&document, verb)?;
            let manifests = [&keys.apply, &keys.delete, &keys.admit, &keys.reject].into_iter().flatten().next();
            let given =
                manifests.map(|value| self.given(&document, verb, value, keys.namespace.as_deref())).transpose()?;
            all.push((Written { document, verb, keys }, given.unwrap_or_default()));
        }
        let made = all.iter().filter(|(step, _)| step.verb != "delete").flat_map(|(_, given)| &given.manifests);
        let deployed = self.deployed();
        let inventory = Inventory::new(&self.namespaces, script, made.chain(&deployed));
        let backends = expect::backends(script, &inventory);
        let hosts = self.desired.as_deref().map(Hosts::new).unwrap_or_default();
        let mut scope = Scope { script, inventory, backends, applied: Applied::default(), hosts };
        for manifest in &deployed {
            scope.applied.add(&manifest.value);
        }
        let lines: Vec<&str> = self.source.file.text.lines().collect();
        all.into_iter().map(|(step, given)| scope.step(&step, given, &lines)).collect()
    }
}

/// Finds the step's one verb, and checks that its other keys go with that verb.
fn verb(step: &Document) -> Result<&'static str> {
    let present: Vec<_> = keys(&step.value).filter_map(|key| VERBS.iter().find(|(verb, _)| *verb == key)).collect();
    let (verb, allowed) = match present.as_slice() {
        [one] => **one,
        [] => return Err(step.error("", format!("a step needs a verb: {}", VERBS.map(|(verb, _)| verb).join(", ")))),
        [(first, _), (second, _), ..] => {
            let error = step.error(second, format!("a step has one verb, but this has `{first}` and `{second}`"));
            return Err(error.help("start each step with `- `, and put what is checked under `expect`"));
        }
    };
    if let Some(key) = keys(&step.value).find(|key| *key != verb && !allowed.contains(key)) {
        return Err(step.error(key, format!("`{key}` does not go with `{verb}`, which takes {}", allowed.join(", "))));
    }
    match keys(&step.value).find(|key| step.value[key].is_null()) {
        Some(key) => Err(step.error(key, format!("`{key}` is empty"))),
        None => Ok(verb),
    }
}

impl Scope<'_> {
    fn step(&mut self, step: &Written, given: Given, lines: &[&str]) -> Result<Step> {
        let timeout = step.keys.timeout.map(|time| time.0);
        step.refuse("timeout", timeout.is_some_and(|time| time.is_zero()), "`timeout` must be above zero")?;
        for manifest in &given.manifests {
            self.inventory.refuse_bare_alias(manifest)?;
        }
        let mut objects: Vec<ObjectRef> =
            given.manifests.iter().map(|manifest| ObjectRef::of(&manifest.value)).collect();
        let has_inline_secret = given
            .manifests
            .iter()
            .any(|one| one.value.kind() == "Secret" && one.location.file == step.document.location.file);
        let action = self.action(step, given)?;
        match &action {
            Action::Delete(all) => objects.clone_from(all),
            Action::Get { object, .. } => objects.push(object.clone()),
            _ => {}
        }

        let line = step.document.locate(step.verb).line;
        let names: Vec<String> = objects.iter().map(|object| format!("{}/{}", object.kind, object.name)).collect();
        let source_line = lines.get(line as usize - 1).map_or("", |line| line.trim().trim_start_matches("- "));
        let has_secret = objects.iter().any(|object| object.kind == "Secret");
        let text = step_text(step, source_line, &names, has_secret, has_inline_secret);
        let expected = match &step.keys.expect {
            Some(expect) if !has_secret || step.verb == "reject" => expect.clone(),
            _ => json!({"objects": names}),
        };
        Ok(Step { line, verb: step.verb, text, expected, timeout, after: step.keys.after.map(|time| time.0), action })
    }

    fn action(&mut self, step: &Written, Given { manifests, names }: Given) -> Result<Action> {
        let keys = &step.keys;
        let resolve = |text: &str| step.at(step.verb, self.inventory.resolve(text, keys.namespace.as_deref()));
        Ok(if let Some(target) = &keys.get {
            let object = resolve(target)?;
            let expect = shape(step)?;
            if expect.allows_no_object() {
                step.at("get", self.inventory.require(&object))?;
            }
            Action::Get { object, expect }
        } else if let Some(target) = &keys.status {
            Action::Status { object: resolve(target)?, expect: self.conditions(step)? }
        } else if keys.delete.is_some() {
            let mut objects: Vec<ObjectRef> = names.iter().map(|name| resolve(name)).collect::<Result<_>>()?;
            objects.extend(manifests.iter().map(|manifest| ObjectRef::of(&manifest.value)));
            for object in &objects {
                step.at("delete", self.inventory.require(object))?;
                self.applied.remove(object);
            }
            Action::Delete(objects)
        } else if keys.apply.is_some() {
            for manifest in &manifests {
                self.applied.add(&manifest.value);
            }
            Action::Apply(manifests)
        } else if keys.admit.is_some() {
            Action::Admit { objects: manifests, expect: shape(step)? }
        } else if keys.reject.is_some() {
            let mut message = None;
            if keys.expect.is_some() {
                let refusal: Refusal = step.expectation()?;
                message = Some(step.at("expect.message", refusal.message.always_present(&Ok))?);
            }
            Action::Reject { objects: manifests, message }
        } else if let Some(backend) = &keys.configure {
            self.configure(step, backend)?
        } else {
            Action::Send(self.request(step)?.into())
        })
    }

    fn conditions(&self, step: &Written) -> Result<Conditions> {
        let mut wanted = IndexMap::new();
        for (kind, form) in step.expectation::<IndexMap<String, TextOr<format::Condition>>>()? {
            let path = format!("expect.{kind}");
            let is_type = kind.starts_with(char::is_uppercase) || kind.contains('/');
            let message = "expected a condition's type, such as Accepted; `get` reads the rest of a status";
            step.refuse(&path, !is_type, message)?;
            let mut condition = match form {
                TextOr::Text(status) => {
                    format::Condition { status: Some(Matcher::Equals(status)), ..Default::default() }
                }
                TextOr::Map(condition) => condition,
            };
            let described = condition.status.is_some() || condition.reason.is_some() || condition.message.is_some();
            let is_absent = condition.absent == Some(true);
            step.refuse(&path, described && is_absent, "`absent: true` cannot go with other keys")?;
            condition.status =
                step.at(&path, condition.status.map(|status| status.always_present(&spell_status)).transpose())?;
            wanted.insert(kind, condition);
        }
        let parent = step.keys.parent.as_deref().map(|text| step.at("parent", self.namespaced(text))).transpose()?;
        Ok(Conditions { parent, listener: step.keys.listener.clone(), wanted })
    }

    /// Reads `NAME` or `NAMESPACE/NAME`, either with a kind in front.
    pub fn namespaced(&self, text: &str) -> Result<Parent, String> {
        let name = match text.split_once('/') {
            Some((kind, rest)) if kind.starts_with(char::is_uppercase) => rest,
            _ => text,
        };
        Ok(match name.split_once('/') {
            Some((namespace, name)) => {
                Parent { namespace: Some(self.inventory.namespace(namespace)?), name: name.into() }
            }
            None => Parent { namespace: None, name: name.into() },
        })
    }
}

/// How reports show a step. They quote its line where that cannot reveal a Secret, and otherwise give the verb with
/// its target or with the `names` of its objects.
fn step_text(step: &Written, line: &str, names: &[String], has_secret: bool, has_inline_secret: bool) -> String {
    let verb = step.verb;
    // A line that holds more than this step, as in a file of JSON, could hold another step's Secret.
    let is_own_line = line.trim_start_matches(['{', ' ', '"']).starts_with(verb) && !line.contains("Secret");
    let value = &step.document.value[verb];
    if let Value::String(target) = value
        && !target.contains('\n')
    {
        return if is_own_line && !has_secret { line.into() } else { format!("{verb}: {target}") };
    }
    let is_list_of_strings = value.as_array().is_some_and(|items| items.iter().all(Value::is_string));
    if is_own_line && !has_inline_secret && is_list_of_strings && line.ends_with(']') {
        line.into()
    } else if names.len() > 4 {
        format!("{verb}: {} and {} more", names[..3].join(", "), names.len() - 3)
    } else {
        format!("{verb}: {}", names.join(", "))
    }
}

/// With no `expect`, the object only has to exist.
fn shape(step: &Written) -> Result<Shape> {
    let Some(expect) = &step.keys.expect else { return Ok(Shape::present()) };
    step.refuse("expect", *expect == json!({}), "`expect` is empty")?;
    step.at("expect", Shape::of_object(expect))
}

fn spell_status(text: String) -> Result<String, String> {
    match format::Switch::from(text) {
        format::Switch::On => Ok("True".into()),
        format::Switch::Off => Ok("False".into()),
        format::Switch::Named(word) if word.eq_ignore_ascii_case("unknown") => Ok("Unknown".into()),
        format::Switch::Named(word) => {
            Err(format!("a condition's status is true, false or Unknown; for a reason, write {{reason: {word}}}"))
        }
    }
}
