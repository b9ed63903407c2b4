//! Tells the faults that a change brings from those that were there before.

use std::collections::HashMap;

use super::edits::Edits;
use crate::model::finding::{Code, Finding, Severity};

/// Gives equal values for findings that may be the same fault.
type Likeness<'a> = &'a dyn Fn(&Finding) -> [Option<String>; 2];

/// Takes out of `later` the errors and warnings that `earlier` had too, and returns them. What could not be read stays,
/// since it limits every verdict.
pub fn take_earlier(earlier: &[Finding], later: &mut Vec<Finding>, edits: &Edits<'_>) -> Vec<Finding> {
    let renamed: HashMap<String, String> =
        edits.renamed.iter().map(|(old, new)| (old.to_string(), new.to_string())).collect();
    let is_fault = |finding: &Finding| finding.severity > Severity::Note && finding.code != Code::NotRendered;
    let object = |finding: &Finding| {
        finding.object.as_ref().map(|name| name.to_string()).map(|name| renamed.get(&name).cloned().unwrap_or(name))
    };
    // A rule's place changes when others come and go, and a route's name when it is split.
    let message = |finding: &Finding| {
        let text = finding.object.iter().fold(finding.message.clone(), |text, own| text.replace(&own.to_string(), ""));
        let mut parts = text.split(['[', ']']);
        Some(std::iter::from_fn(|| parts.next().inspect(|_| _ = parts.next())).collect::<String>())
    };
    let likenesses: [Likeness<'_>; 3] = [
        &|finding| [object(finding), message(finding)],
        &|finding| [finding.object.as_ref().map(|_| String::new()), message(finding)],
        // A message may name the object, or another that was renamed.
        &|finding| [object(finding).filter(|_| !renamed.is_empty()).or(message(finding)), finding.field.clone()],
    ];
    let (mut left, mut taken) = (Vec::from_iter(earlier.iter().filter(|finding| is_fault(finding))), Vec::new());
    for likeness in likenesses {
        let mut waiting = HashMap::<_, Vec<&Finding>>::new();
        left.into_iter().for_each(|it| waiting.entry((it.code, it.severity, likeness(it))).or_default().push(it));
        let has_twin =
            |it: &mut Finding| waiting.get_mut(&(it.code, it.severity, likeness(it))).and_then(Vec::pop).is_some();
        taken.extend(later.extract_if(.., has_twin));
        left = waiting.into_values().flatten().collect();
    }
    taken
}
