//! Sorts the findings of two revisions into what the change brings, what was there before, and what it fixes.

use itertools::Itertools;

use crate::analysis::snapshot::faults::{self, Changes, Known};
use crate::model::finding::{Code, Finding, Severity};
use crate::model::outcome::OLD_FAULTS;
use crate::model::pair::Pair;

pub struct History {
    /// The later revision's. Those that only limit the verdict are kept, and marked, even if they are old.
    pub findings: Vec<Finding>,
    /// The errors and warnings that both revisions have.
    pub old_faults: Vec<Finding>,
    pub fixes: Vec<Finding>,
}

/// Whether a finding says that something is wrong, and not only what was not read, was guessed or was stood in for.
fn is_fault(finding: &Finding) -> bool {
    finding.severity > Severity::Note && ![Code::NotRendered, Code::Assumed].contains(&finding.code)
}

impl History {
    /// `earlier_file` says how a file of the earlier revision is shown.
    pub fn new(all: Pair<Vec<&Finding>>, changes: &Changes<'_>, earlier_file: &dyn Fn(&str) -> String) -> Self {
        let (earlier_faults, earlier_others): (Vec<&Finding>, Vec<&Finding>) =
            all.before.iter().partition(|it| is_fault(it));
        let (mut findings, mut others): (Vec<Finding>, Vec<Finding>) =
            all.after.into_iter().cloned().partition(is_fault);
        let Known { in_both: old_faults, gone } = faults::take_known(&earlier_faults, &mut findings, changes);

        let changes = Changes { renamed: changes.renamed, ..Changes::default() };
        let mut old = faults::take_known(&earlier_others, &mut others, &changes).in_both;
        // These name files or count routes, which differ between the revisions. An edit has a finding of its own.
        old.extend(
            others.extract_if(.., |it| matches!(it.code, Code::NotRendered | Code::LeftOut | Code::DefaultApplies)),
        );
        findings.extend(others);
        findings.extend(old.into_iter().map(|finding| Finding { preexisting: true, ..finding }));

        // An object that has another error now is not fixed.
        let is_fixed = |old: &&Finding| {
            !findings.iter().any(|new| is_fault(new) && new.object == old.object && new.code == old.code)
        };
        let fix = |old: &Finding| Finding {
            object: old.object.clone(),
            file: old.file.as_deref().map(earlier_file),
            line: old.line,
            ..Finding::new(Code::Fixed, format!("the {} {} is gone: {}", old.severity, old.code, old.message), "")
        };
        let fixes = gone.into_iter().filter(is_fixed).map(fix).collect();
        Self { findings, old_faults, fixes }
    }

    /// One line for all the errors and warnings that the change did not bring.
    pub fn fact(&self) -> Option<String> {
        let limits = self.findings.iter().filter(|it| it.preexisting && it.severity > Severity::Note);
        let counts = self.old_faults.iter().chain(limits).counts_by(|finding| finding.severity);
        let count = |severity: Severity| {
            let count = counts.get(&severity)?;
            Some(format!("{count} {severity}{}", if *count == 1 { "" } else { "s" }))
        };
        let counts = [Severity::Error, Severity::Warning].into_iter().filter_map(count).join(" and ");
        (!counts.is_empty()).then(|| format!("{OLD_FAULTS} {counts} (`gatelab check` lists them)"))
    }
}
