//! What a finding is due to: the manifests as they were, an earlier stop, or one phase of this stop.

use std::collections::{HashMap, HashSet};

use crate::analysis::snapshot::faults::Fault;
use crate::model::finding::{Code, Finding, Severity};

pub struct Attribution {
    preexisting: HashSet<Fault>,
    /// What held when the last stop ended.
    carried: HashSet<Fault>,
    /// What this stop brought and still holds, with its place among the stop's findings.
    open: HashMap<Fault, usize>,
    holding: Vec<Finding>,
    /// This stop's findings so far.
    findings: Vec<Finding>,
}

impl Attribution {
    /// `first` are the findings of the first stop. The upgrade caused none of them.
    pub fn new<'f>(first: impl IntoIterator<Item = &'f Finding>) -> Self {
        let preexisting = first.into_iter().map(Fault::across_releases).collect();
        Self { preexisting, carried: HashSet::new(), open: HashMap::new(), holding: Vec::new(), findings: Vec::new() }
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
    pub fn enter(&mut self, phase: &str, mut holding: Vec<Finding>) {
        holding.retain(|finding| !self.is_preexisting(finding));
        let findings = &mut self.findings;
        let keys: HashSet<Fault> = holding.iter().map(Fault::across_releases).collect();
        self.carried.retain(|key| keys.contains(key));
        for (_, index) in self.open.extract_if(|key, _| !keys.contains(key)) {
            let passed = &mut findings[index];
            if phase == "proxies" && matches!(passed.code, Code::ConfigStalled | Code::ConfigRejected) {
                passed.message += ". The running proxies take no new configuration until they are replaced";
                passed.remedy = "replace the proxies right after the controller, with `kubectl rollout restart` on their Deployments".into();
                continue;
            }
            passed.message += &format!(" (only until the {phase} phase)");
            // Clients that got a wrong answer for a while were harmed all the same.
            if passed.code != Code::ResponseChanged {
                passed.severity = passed.severity.min(Severity::Warning);
            }
        }
        let known: HashSet<Fault> = self.carried.iter().chain(self.open.keys()).cloned().collect();
        for finding in &holding {
            let key = Fault::across_releases(finding);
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

    /// Gives the findings of a stop that did not end.
    pub fn unfinished(&mut self) -> Vec<Finding> {
        std::mem::take(&mut self.findings)
    }

    /// Gives the stop's findings. The errors that an earlier stop brought and this one did not fix are repeated, so
    /// that it does not pass.
    pub fn end_stop(&mut self) -> Vec<Finding> {
        let mut findings = std::mem::take(&mut self.findings);
        let unfixed = self
            .holding
            .iter()
            .filter(|finding| finding.is_error() && self.carried.contains(&Fault::across_releases(finding)));
        findings.extend(unfixed.map(|finding| Finding {
            message: format!("{} (since an earlier stop)", finding.message),
            ..finding.clone()
        }));
        self.carried = self.holding.iter().map(Fault::across_releases).collect();
        self.open.clear();
        findings
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn finding(code: Code, object: &str) -> Finding {
        Finding::new(code, "cause", "remedy").object(object)
    }

    fn stop(attribution: &mut Attribution, phases: &[(&str, &[&Finding])]) -> Vec<String> {
        for (phase, holding) in phases {
            attribution.enter(phase, holding.iter().copied().cloned().collect());
        }
        let findings = attribution.end_stop();
        let line =
            |f: &Finding| format!("{} {} {}: {}", f.severity, f.code, f.phase.as_deref().unwrap_or("-"), f.message);
        findings.iter().map(line).collect()
    }

    #[test]
    fn the_first_stops_faults_are_not_blamed_on_the_upgrade() {
        let (old, new) = (finding(Code::NotAccepted, "a"), finding(Code::NotAccepted, "b"));
        let mut attribution = Attribution::new([&old]);
        let reworded = Finding { message: "reworded".into(), ..old.clone() };
        let phases: [(&str, &[&Finding]); 3] =
            [("crds", &[&old]), ("controller", &[&reworded, &new]), ("proxies", &[&reworded, &new])];
        assert_eq!(stop(&mut attribution, &phases), ["error not-accepted controller: cause"]);
    }

    #[test]
    fn what_a_later_phase_fixes_is_a_warning_unless_clients_saw_it() {
        let (ignored, changed) = (finding(Code::KindIgnored, "a"), finding(Code::ResponseChanged, "a"));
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
        let (error, warning) = (finding(Code::FieldPruned, "a"), finding(Code::DefaultAdded, "a"));
        let mut attribution = Attribution::new([]);
        let both: [(&str, &[&Finding]); 1] = [("crds", &[&error, &warning])];
        assert_eq!(stop(&mut attribution, &both).len(), 2);
        assert_eq!(stop(&mut attribution, &both), ["error field-pruned -: cause (since an earlier stop)"]);
        assert!(stop(&mut attribution, &[both[0], ("controller", &[])]).is_empty());
    }
}
