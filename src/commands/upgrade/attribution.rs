//! What a finding is due to: the manifests as they were, an earlier stop, or one phase of this stop.

use std::collections::{HashMap, HashSet};

use crate::analysis::snapshot::faults::Fault;
use crate::model::finding::{Code, Finding, Severity};

pub struct Attribution {
    preexisting: HashSet<Fault>,
    /// The faults that were there when the last stop ended.
    carried: HashSet<Fault>,
    /// The faults that this stop brought and that are still there, each with its index in `findings`.
    open: HashMap<Fault, usize>,
    /// The findings about the cluster's state after the latest phase.
    current: Vec<Finding>,
    /// This stop's findings so far.
    findings: Vec<Finding>,
}

impl Attribution {
    /// `first` are the findings of the first stop. The upgrade caused none of them.
    pub fn new<'f>(first: impl IntoIterator<Item = &'f Finding>) -> Self {
        let preexisting = first.into_iter().map(Fault::across_releases).collect();
        Self { preexisting, carried: HashSet::new(), open: HashMap::new(), current: Vec::new(), findings: Vec::new() }
    }

    pub fn is_preexisting(&self, finding: &Finding) -> bool {
        self.preexisting.contains(&Fault::across_releases(finding))
    }

    /// Adds the findings about events during a phase, such as dropped requests.
    pub fn happened(&mut self, phase: &str, findings: Vec<Finding>) {
        for finding in findings.into_iter().map(|finding| Finding { phase: Some(phase.into()), ..finding }) {
            if !self.findings.contains(&finding) {
                self.findings.push(finding);
            }
        }
    }

    /// Adds the findings about the cluster's state after a phase. An earlier one that is not among them has been fixed.
    pub fn enter(&mut self, phase: &str, mut current: Vec<Finding>) {
        current.retain(|finding| !self.is_preexisting(finding));
        let findings = &mut self.findings;
        let keys: HashSet<Fault> = current.iter().map(Fault::across_releases).collect();
        self.carried.retain(|key| keys.contains(key));
        for (_, index) in self.open.extract_if(|key, _| !keys.contains(key)) {
            mark_fixed(&mut findings[index], phase);
        }
        let known: HashSet<Fault> = self.carried.iter().chain(self.open.keys()).cloned().collect();
        for finding in &current {
            let key = Fault::across_releases(finding);
            if !known.contains(&key) {
                self.open.insert(key, findings.len());
                findings.push(Finding { phase: Some(phase.into()), ..finding.clone() });
            } else if let Some(&index) = self.open.get(&key) {
                // A later phase can change the cause, and the remedy has to fit the end of the stop.
                findings[index] = Finding { phase: findings[index].phase.take(), ..finding.clone() };
            }
        }
        self.current = current;
    }

    /// Gives the findings of a stop that did not end.
    pub fn unfinished(&mut self) -> Vec<Finding> {
        std::mem::take(&mut self.findings)
    }

    /// Gives the stop's findings. The errors that an earlier stop brought and this one did not fix are repeated, so
    /// that it does not pass.
    pub fn end_stop(&mut self) -> Vec<Finding> {
        let mut findings = std::mem::take(&mut self.findings);
        let unfixed = self
            .current
            .iter()
            .filter(|finding| finding.is_error() && self.carried.contains(&Fault::across_releases(finding)));
        findings.extend(unfixed.map(|finding| Finding {
            message: format!("{} (since an earlier stop)", finding.message),
            ..finding.clone()
        }));
        self.carried = self.current.iter().map(Fault::across_releases).collect();
        self.open.clear();
        findings
    }
}

/// Rewrites a finding that `phase` has fixed, so that it says how long the fault lasted.
fn mark_fixed(finding: &mut Finding, phase: &str) {
    if phase == "proxies" && matches!(finding.code, Code::ConfigStalled | Code::ConfigRejected) {
        finding.message += ". The running proxies take no new configuration until they are replaced";
        finding.remedy =
            "replace the proxies right after the controller, with `kubectl rollout restart` on their Deployments"
                .into();
        return;
    }
    finding.message += &format!(" (only until the {phase} phase)");
    // Clients that got a wrong answer for a while were harmed all the same.
    if finding.code != Code::ResponseChanged {
        finding.severity = finding.severity.min(Severity::Warning);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn finding(code: Code, object: &str) -> Finding {
        Finding::new(code, "cause", "remedy").object(object)
    }

    fn stop(attribution: &mut Attribution, phases: &[(&str, &[&Finding])]) -> Vec<String> {
        for (phase, current) in phases {
            attribution.enter(phase, current.iter().copied().cloned().collect());
        }
        let findings = attribution.end_stop();
        let line =
            |f: &Finding| format!("{} {} {}: {}", f.severity, f.code, f.phase.as_deref().unwrap_or("-"), f.message);
        findings.iter().map(line).collect()
    }

    #[test]
    fn the_first_stops_faults_are_not_blamed_on_the_upgrade() {
        let old = finding(Code::NotAccepted, "a");
        let new = finding(Code::NotAccepted, "b");
        let mut attribution = Attribution::new([&old]);
        let reworded = Finding { message: "reworded".into(), ..old.clone() };
        let phases: [(&str, &[&Finding]); 3] =
            [("crds", &[&old]), ("controller", &[&reworded, &new]), ("proxies", &[&reworded, &new])];
        assert_eq!(stop(&mut attribution, &phases), ["error not-accepted controller: cause"]);
    }

    #[test]
    fn what_a_later_phase_fixes_is_a_warning_unless_clients_saw_it() {
        let ignored = finding(Code::KindIgnored, "a");
        let changed = finding(Code::ResponseChanged, "a");
        assert_eq!(
            stop(&mut Attribution::new([]), &[("crds", &[&ignored, &changed]), ("controller", &[])]),
            [
                "warning kind-ignored crds: cause (only until the controller phase)",
                "error response-changed crds: cause (only until the controller phase)",
            ]
        );
    }

    #[test]
    fn a_stall_that_only_new_proxies_end_stays_an_error() {
        let stalled = finding(Code::ConfigStalled, "a");
        let said = stop(&mut Attribution::new([]), &[("controller", &[&stalled]), ("proxies", &[])]);
        assert!(said[0].starts_with("error config-stalled") && said[0].contains("until they are replaced"), "{said:?}");
    }

    #[test]
    fn a_stop_fails_until_an_earlier_stops_error_is_fixed() {
        let error = finding(Code::FieldPruned, "a");
        let warning = finding(Code::DefaultAdded, "a");
        let mut attribution = Attribution::new([]);
        let both: [(&str, &[&Finding]); 1] = [("crds", &[&error, &warning])];
        assert_eq!(stop(&mut attribution, &both).len(), 2);
        assert_eq!(stop(&mut attribution, &both), ["error field-pruned -: cause (since an earlier stop)"]);
        assert!(stop(&mut attribution, &[both[0], ("controller", &[])]).is_empty());
    }
}
