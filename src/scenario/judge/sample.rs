//! Judges many answers together: how they are split among backends, and whether they stick to one server.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use super::Expect;
use crate::message::Reply;
use crate::outcome::Mismatch;
use crate::scenario::matcher::mismatch;

/// A count falls further than this many standard deviations from its mean about once in 10,000 samples.
const DEVIATIONS: f64 = 3.89;
const LEAST_SAMPLE: f64 = 1000.0;
/// The sample grows until the smallest share is due this many requests, so that its band stays well clear of zero.
const LEAST_DUE: f64 = 50.0;
const SMALLEST_SHARE: f64 = 0.001;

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
            (!band.contains(&count)).then(|| mismatch(format!("split.{name}"), expected, count))
        });
        let others = counts.iter().filter(|(name, _)| !self.shares.iter().any(|(listed, _)| listed == *name));
        let others = others
            .map(|(name, count)| mismatch("split", "only the listed backends", format!("{name}: {count} of {size}")));
        listed.chain(others).collect()
    }
}

pub(in crate::scenario) fn band(size: usize, share: f64) -> RangeInclusive<usize> {
    let mean = size as f64 * share;
    let reach = DEVIATIONS * (mean * (1.0 - share)).sqrt();
    (mean - reach).ceil() as usize..=(mean + reach).floor() as usize
}

impl Expect {
    /// How many requests show whether they stick. Even with weights of 80 and 20, chance alone keeps that many on one
    /// server less than once in 10,000 samples.
    pub const STICKY_SAMPLE: usize = 50;

    /// How many replies each backend gave. The gateway's own are counted under words such as `500 from no backend`.
    pub fn tally(&self, replies: &[Reply]) -> BTreeMap<String, usize> {
        let mut counts = BTreeMap::new();
        for reply in replies {
            let name = reply.echo.as_ref().map_or_else(|| self.summary(reply), |echo| self.backend_name(echo));
            *counts.entry(name).or_default() += 1;
        }
        counts
    }

    /// Whether the replies all came from one server, or from several if `sticky` is false.
    pub fn judge_sticky(&self, sticky: bool, replies: &[Reply]) -> Option<Mismatch> {
        let expected = if sticky { "one server for every request" } else { "requests spread over several servers" };
        if let Some(reply) = replies.iter().find(|reply| reply.echo.is_none()) {
            return Some(mismatch("sticky", expected, self.summary(reply)));
        }
        let echoes = replies.iter().filter_map(|reply| reply.echo.as_ref());
        let servers: BTreeSet<(&str, &str)> = echoes.map(|echo| (echo.pod.as_str(), echo.namespace.as_str())).collect();
        let names: Vec<&str> = servers.iter().map(|(pod, _)| *pod).collect();
        let holds = replies.len() > 1 && (servers.len() == 1) == sticky;
        (!holds)
            .then(|| mismatch("sticky", expected, format!("{} requests went to {}", replies.len(), names.join(", "))))
    }
}
