//! Judges how many answers are split among backends.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use crate::analysis::snapshot::split::expected_counts;
use crate::model::outcome::Mismatch;

/// How often a correct split may be called wrong. A scenario asks for this check, so it is stricter than a probe's.
const FALSE_ALARMS: f64 = 1e-4;
const LEAST_SAMPLE: f64 = 1000.0;
/// The sample grows until the smallest share is due this many requests, so that its band stays well clear of zero.
const LEAST_DUE: f64 = 50.0;
const SMALLEST_SHARE: f64 = 0.001;

/// The shares that `split` expects.
pub struct Split {
    /// By backend; they add up to 1.
    shares: Vec<(String, f64)>,
}

impl Split {
    pub(in crate::scenario) fn new(weights: Vec<(String, f64)>) -> Result<Self, String> {
        let total: f64 = weights.iter().map(|(_, weight)| weight).sum();
        if weights.iter().any(|(_, weight)| *weight < 0.0) || total <= 0.0 || !total.is_finite() {
            return Err("`split` needs a weight above zero, and none below".into());
        }
        let shares: Vec<(String, f64)> = weights.into_iter().map(|(name, weight)| (name, weight / total)).collect();
        match shares.iter().find(|(_, share)| *share > 0.0 && *share < SMALLEST_SHARE) {
            Some((name, _)) => Err(format!("the share of {name} is below 0.1%, too small to measure")),
            None => Ok(Self { shares }),
        }
    }

    /// How many requests to send, once.
    pub fn sample_size(&self) -> usize {
        let sizes = self.shares.iter().filter(|(_, share)| *share > 0.0).map(|(_, share)| LEAST_DUE / share);
        sizes.fold(LEAST_SAMPLE, f64::max).round() as usize
    }

    /// `counts` is from `Expect::tally`. What is not listed, or has no weight, must have got nothing.
    pub fn judge(&self, counts: &BTreeMap<String, usize>) -> Vec<Mismatch> {
        let size = counts.values().sum::<usize>().max(self.sample_size());
        let listed = self.shares.iter().filter_map(|(name, share)| {
            let (band, count) = (band(size, *share), counts.get(name).copied().unwrap_or(0));
            let expected = match (band.start(), band.end()) {
                (low, high) if low == high => format!("{low} of {size}"),
                (low, high) => format!("{low} to {high} of {size}"),
            };
            (!band.contains(&count)).then(|| Mismatch::new(format!("split.{name}"), expected, count))
        });
        let others = counts.iter().filter(|(name, _)| !self.shares.iter().any(|(listed, _)| listed == *name));
        let others = others.map(|(name, count)| {
            Mismatch::new("split", "only the listed backends", format!("{name}: {count} of {size}"))
        });
        listed.chain(others).collect()
    }
}

pub(in crate::scenario) fn band(size: usize, share: f64) -> RangeInclusive<usize> {
    expected_counts(size, share, FALSE_ALARMS)
}
