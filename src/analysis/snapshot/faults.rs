//! Tells a fault that was there before from a new one, for `diff`, `upgrade` and `--watch`.
//!
//! The same fault is seldom reported in the same words twice. A new release rewords its messages. An edit moves rules
//! and renames objects. What counts as the same therefore depends on what has changed in between.

use std::collections::HashMap;

use crate::model::finding::{Code, Finding, ObjectName, Severity};
use crate::model::k8s::ObjectKey;
use crate::model::pair::Pair;

/// What two findings must share to count as the same fault.
#[derive(Clone, Copy)]
enum Likeness {
    ObjectAndMessage,
    /// For a route that was split in two, so that its fault has moved to an object with another name.
    Message,
    /// For a condition whose message lists other objects, which come and go.
    Condition,
    /// For a message that was reworded, or that names a renamed object.
    ObjectAndField,
}

/// It is equal for findings that count as the same fault.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Fault {
    code: Code,
    severity: Severity,
    object: Option<ObjectName>,
    field: Option<String>,
    message: Option<String>,
}

impl Fault {
    /// What a finding is known by while the release changes and the manifests do not.
    pub fn across_releases(finding: &Finding) -> Self {
        Self::new(finding, Likeness::ObjectAndField)
    }

    fn new(finding: &Finding, likeness: Likeness) -> Self {
        let Finding { code, severity, .. } = *finding;
        let mut fault = Self { code, severity, object: finding.object.clone(), field: None, message: None };
        match likeness {
            Likeness::ObjectAndMessage => fault.message = Some(without_places(finding)),
            Likeness::Message => {
                fault.object = None;
                fault.message = Some(without_places(finding));
            }
            Likeness::Condition => {
                fault.field = finding.field.clone();
                fault.message = finding.message.split("): ").next().map(String::from);
            }
            Likeness::ObjectAndField => {
                fault.field = finding.field.clone();
                // gatelab writes these messages itself, so no release rewords them.
                let is_comparison = matches!(code, Code::ResponseChanged | Code::StatusChanged | Code::DefaultAdded);
                if is_comparison || finding.object.is_none() {
                    fault.message = Some(without_places(finding));
                }
            }
        }
        fault
    }
}

/// A finding's message without its object's name and without indexes, which change when other rules come and go.
fn without_places(finding: &Finding) -> String {
    // This message names a file, whose path is another in each revision.
    if finding.code == Code::DefinedTwice {
        return finding.subject();
    }
    let mut message = finding.message.clone();
    if let Some(object) = &finding.object {
        message = message.replace(&object.to_string(), "");
    }
    let is_index = |part: &&str| part.parse::<usize>().is_ok();
    message.split(['[', ']']).filter(|part| !is_index(part)).collect()
}

type Likened<'a> = dyn Fn(Pair<&Finding>) -> bool + 'a;

/// How a fault may have changed its looks between two sets of findings. By default, only its indexes may.
#[derive(Default)]
pub struct Changes<'a> {
    /// Says whether a later finding is at the same text as an earlier one on another object, as when a route is split.
    pub has_moved: Option<&'a Likened<'a>>,
    /// The later key of each object that has another name now.
    pub renamed: Option<&'a HashMap<ObjectKey, ObjectKey>>,
    /// Says whether a later finding's object is as it was.
    pub is_unedited: Option<&'a dyn Fn(&Finding) -> bool>,
    /// Says whether only a new release can have changed a later finding's message.
    pub is_only_reworded: Option<&'a dyn Fn(&Finding) -> bool>,
}

/// The findings that `later` had in common with `earlier`, and those that only `earlier` had.
pub struct Known<'f> {
    pub in_both: Vec<Finding>,
    pub gone: Vec<&'f Finding>,
}

/// Takes out of `later` the findings that `earlier` had too. An earlier finding excuses only one later
/// one, so a second fault of the same kind is new.
pub fn take_known<'f>(earlier: &[&'f Finding], later: &mut Vec<Finding>, changes: &Changes<'_>) -> Known<'f> {
    let renamed: HashMap<ObjectName, ObjectName> =
        changes.renamed.into_iter().flatten().map(|(old, new)| (old.into(), new.into())).collect();
    let applies = |likeness: Likeness, finding: &Finding| match likeness {
        Likeness::ObjectAndMessage => true,
        Likeness::Message => changes.has_moved.is_some(),
        Likeness::Condition => {
            finding.code == Code::NotAccepted && changes.is_unedited.is_some_and(|test| test(finding))
        }
        Likeness::ObjectAndField => !renamed.is_empty() || changes.is_only_reworded.is_some_and(|test| test(finding)),
    };
    let mut unmatched = earlier.to_vec();
    let mut known = Vec::new();
    for likeness in [Likeness::ObjectAndMessage, Likeness::Message, Likeness::Condition, Likeness::ObjectAndField] {
        let mut waiting = HashMap::<Fault, Vec<&Finding>>::new();
        for finding in unmatched {
            let mut fault = Fault::new(finding, likeness);
            fault.object = fault.object.map(|old| renamed.get(&old).cloned().unwrap_or(old));
            waiting.entry(fault).or_default().push(finding);
        }
        let mut was_there = |finding: &Finding| {
            let alike = waiting.get_mut(&Fault::new(finding, likeness))?;
            let is_the_same = |earlier: &&Finding| match (likeness, changes.has_moved) {
                (Likeness::Message, Some(has_moved)) => has_moved(Pair::new(earlier, finding)),
                _ => true,
            };
            Some(alike.remove(alike.iter().rposition(is_the_same)?))
        };
        known.extend(later.extract_if(.., |finding| applies(likeness, finding) && was_there(finding).is_some()));
        unmatched = waiting.into_values().flatten().collect();
    }
    unmatched
        .sort_by_key(|finding| (std::cmp::Reverse(finding.severity), &finding.file, finding.line, &finding.message));
    Known { in_both: known, gone: unmatched }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::k8s::reference;

    fn fault(route: &str, rule: usize, cause: &str) -> Finding {
        let finding = Finding::new(Code::NotAccepted, format!("rules[{rule}] {cause}"), "remedy");
        finding.object(format!("HTTPRoute/shop/{route}")).field(format!("spec.rules[{rule}]"))
    }

    fn count_new(earlier: &Finding, mut later: Vec<Finding>, changes: &Changes<'_>) -> usize {
        take_known(&[earlier], &mut later, changes);
        later.len()
    }

    #[test]
    fn an_old_fault_is_known_where_it_has_moved_and_excuses_no_second_one() {
        let old = fault("cart", 0, "has no backend");
        assert_eq!(count_new(&old, vec![fault("till", 0, "has no backend")], &Changes::default()), 1);
        let edited = Changes { has_moved: Some(&|_| true), ..Changes::default() };
        assert_eq!(count_new(&old, vec![fault("cart", 3, "has no backend")], &edited), 0);
        assert_eq!(count_new(&old, vec![fault("till", 0, "has no backend")], &edited), 0);
        assert_eq!(count_new(&old, vec![old.clone(), fault("till", 0, "has no backend")], &edited), 1);
        assert_eq!(count_new(&old, vec![fault("cart", 0, "has a bad filter")], &edited), 1);
    }

    #[test]
    fn a_message_may_differ_after_a_new_release_or_a_new_name() {
        let old = fault("cart", 0, "has no backend");
        let upgraded = Changes { is_only_reworded: Some(&|_| true), ..Changes::default() };
        assert_eq!(count_new(&old, vec![fault("cart", 0, "lacks a backend")], &upgraded), 0);
        assert_eq!(count_new(&old, vec![fault("cart", 1, "lacks a backend")], &upgraded), 1);

        let key = |name| reference::key("", "HTTPRoute", "shop", name);
        let names = HashMap::from([(key("cart"), key("till"))]);
        let renamed = Changes { renamed: Some(&names), ..Changes::default() };
        assert_eq!(count_new(&old, vec![fault("till", 0, "of till has no backend")], &renamed), 0);
    }
}
