//! Who is to blame for a finding: the manifests as they were, an earlier stop, or one phase of this stop.

use std::collections::{HashMap, HashSet};

use crate::finding::{Code, Finding, Severity};

/// What makes two findings the same problem. Releases reword their messages, so those count only where gatelab wrote
/// them from a comparison.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Key(Code, Option<String>, Option<String>, Option<String>);

impl Key {
    fn of(finding: &Finding) -> Self {
        let compared = matches!(finding.code, Code::ResponseChanged | Code::StatusChanged | Code::DefaultAdded);
        let message = (compared || finding.object.is_none()).then(|| finding.message.clone());
        Self(finding.code, finding.object.clone(), finding.field.clone(), message)
    }
}

pub struct Ledger {
    preexisting: HashSet<Key>,
    /// What held when the last stop ended.
    carried: HashSet<Key>,
    /// What this stop brought and still holds, with its place among the stop's findings.
    open: HashMap<Key, usize>,
    holding: Vec<Finding>,
}

impl Ledger {
    /// Marks the first stop's findings, none of which is the upgrade's doing.
    pub fn new(first: &mut [Finding]) -> Self {
        for finding in first.iter_mut() {
            finding.preexisting = finding.severity > Severity::Note;
        }
        let preexisting = first.iter().map(Key::of).collect();
        Self { preexisting, carried: HashSet::new(), open: HashMap::new(), holding: Vec::new() }
    }

    pub fn is_preexisting(&self, finding: &Finding) -> bool {
        self.preexisting.contains(&Key::of(finding))
    }

    /// Brings the stop's `findings` up to date with all that holds after a phase.
    pub fn enter(&mut self, findings: &mut Vec<Finding>, phase: &str, mut holding: Vec<Finding>) {
        holding.retain(|finding| !self.is_preexisting(finding));
        let keys: HashSet<Key> = holding.iter().map(Key::of).collect();
        self.carried.retain(|key| keys.contains(key));
        for (_, index) in self.open.extract_if(|key, _| !keys.contains(key)) {
            let passed = &mut findings[index];
            passed.message += &format!(" (only until the {phase} phase)");
            // Clients that got a wrong answer for a while were harmed all the same.
            if passed.code != Code::ResponseChanged {
                passed.severity = passed.severity.min(Severity::Warning);
            }
        }
        let known: HashSet<Key> = self.carried.iter().chain(self.open.keys()).cloned().collect();
        for finding in &holding {
            let key = Key::of(finding);
            if !known.contains(&key) {
                self.open.insert(key, findings.len());
                findings.push(Finding { phase: Some(phase.into()), ..finding.clone() });
            } else if let Some(&index) = self.open.get(&key) {
                // A later phase can change why it holds, and the remedy has to fit the end of the stop.
                findings[index] = Finding { phase: findings[index].phase.take(), ..finding.clone() };
            }
        }
        self.holding = holding;
    }

    /// Repeats the errors that an earlier stop brought and this one did not fix, so that it does not pass.
    pub fn end_stop(&mut self, findings: &mut Vec<Finding>) {
        let unfixed =
            self.holding.iter().filter(|finding| finding.is_error() && self.carried.contains(&Key::of(finding)));
        findings.extend(unfixed.map(|finding| Finding {
            message: format!("{} (since an earlier stop)", finding.message),
            ..finding.clone()
        }));
        self.carried = self.holding.iter().map(Key::of).collect();
        self.open.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn finding(code: Code, object: &str) -> Finding {
        Finding::new(code, "cause", "remedy").object(object)
    }

    fn stop(ledger: &mut Ledger, phases: &[(&str, &[&Finding])]) -> Vec<String> {
        let mut findings = Vec::new();
        for (phase, holding) in phases {
            ledger.enter(&mut findings, phase, holding.iter().copied().cloned().collect());
        }
        ledger.end_stop(&mut findings);
        let line =
            |f: &Finding| format!("{} {} {}: {}", f.severity, f.code, f.phase.as_deref().unwrap_or("-"), f.message);
        findings.iter().map(line).collect()
    }

    #[test]
    fn the_first_stops_faults_are_not_blamed_on_the_upgrade() {
        let (old, new) = (finding(Code::NotAccepted, "a"), finding(Code::NotAccepted, "b"));
        let mut first = [old.clone()];
        let mut ledger = Ledger::new(&mut first);
        assert!(first[0].preexisting);
        let reworded = Finding { message: "reworded".into(), ..old.clone() };
        let phases: [(&str, &[&Finding]); 3] =
            [("crds", &[&old]), ("controller", &[&reworded, &new]), ("proxies", &[&reworded, &new])];
        assert_eq!(stop(&mut ledger, &phases), ["error not-accepted controller: cause"]);
    }

    #[test]
    fn what_a_later_phase_fixes_is_a_warning_unless_clients_saw_it() {
        let (ignored, changed) = (finding(Code::KindIgnored, "a"), finding(Code::ResponseChanged, "a"));
        assert_eq!(
            stop(&mut Ledger::new(&mut []), &[("crds", &[&ignored, &changed]), ("controller", &[])]),
            [
                "warning kind-ignored crds: cause (only until the controller phase)",
                "error response-changed crds: cause (only until the controller phase)",
            ]
        );
    }

    #[test]
    fn a_stop_fails_until_an_earlier_stops_error_is_fixed() {
        let (error, warning) = (finding(Code::FieldPruned, "a"), finding(Code::DefaultAdded, "a"));
        let mut ledger = Ledger::new(&mut []);
        let both: [(&str, &[&Finding]); 1] = [("crds", &[&error, &warning])];
        assert_eq!(stop(&mut ledger, &both).len(), 2);
        assert_eq!(stop(&mut ledger, &both), ["error field-pruned -: cause (since an earlier stop)"]);
        assert!(stop(&mut ledger, &[both[0], ("controller", &[])]).is_empty());
    }
}
