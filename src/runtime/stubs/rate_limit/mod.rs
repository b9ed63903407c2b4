//! The global rate limit service, `envoy.service.ratelimit.v3.RateLimitService`, counting in memory.
//!
//! Upstream's service cuts its windows by the clock. Here a window starts at its counter's first hit, so that an answer
//! does not depend on the time of day.

mod xds;

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use hyper::body::Incoming;
use prost::Message;
use tokio::task::JoinSet;

use super::control::RateLimitSource;
use super::grpc::{Messages, unary};
use super::web::StubResponse;
use crate::model::error::Result;
use crate::runtime::traffic::grpc::frame;
use xds::{Config, Rule};

pub const METHOD: &str = "/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit";

const OK: u32 = 1;
const OVER_LIMIT: u32 = 2;

/// The length of each unit in seconds, at the unit's number: none, second, minute, hour, day, month, year and week.
const UNITS: [u64; 8] = [0, 1, 60, 3600, 86_400, 30 * 86_400, 365 * 86_400, 7 * 86_400];

#[derive(Default)]
pub struct RateLimits(Mutex<State>);

#[derive(Default)]
struct State {
    /// Empty while no limit is enforced.
    configs: Vec<Config>,
    /// The current window of each domain and descriptor.
    counters: HashMap<(String, Vec<Entry>), Window>,
    /// The task that keeps `configs` up to date.
    follower: JoinSet<()>,
}

struct Window {
    began: Instant,
    hits: u64,
}

impl RateLimits {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Sets every counter to zero. With `enforce`, it returns once it has the controller's present configuration.
    pub async fn reset(self: &Arc<Self>, enforce: bool, source: RateLimitSource) -> Result<()> {
        let mut earlier = std::mem::take(&mut self.state().follower);
        earlier.shutdown().await;
        *self.state() = State::default();
        if enforce {
            let (subscription, configs) = xds::subscribe(&source).await?;
            let limits = self.clone();
            let mut state = self.state();
            state.configs = configs;
            state.follower.spawn(xds::follow(subscription, source, move |configs| limits.state().configs = configs));
        }
        Ok(())
    }

    pub async fn answer(&self, body: Incoming) -> io::Result<StubResponse> {
        let request = Messages::new(body).next().await?;
        Ok(unary(frame(&self.state().judge(request, Instant::now()))))
    }
}

impl State {
    /// Every descriptor is counted, even where another refuses the request.
    fn judge(&mut self, request: RateLimitRequest, now: Instant) -> RateLimitResponse {
        let hits = u64::from(request.hits_addend.max(1));
        let statuses =
            request.descriptors.into_iter().map(|descriptor| self.count(&request.domain, descriptor, hits, now));
        let statuses: Vec<Status> = statuses.collect();
        RateLimitResponse { overall_code: statuses.iter().map(|status| status.code).max().unwrap_or(OK), statuses }
    }

    fn count(&mut self, domain: &str, descriptor: Descriptor, hits: u64, now: Instant) -> Status {
        let Some((limit, is_shadow)) = self.limit(domain, &descriptor) else {
            return Status { code: OK, ..Status::default() };
        };
        let length = Duration::from_secs(UNITS.get(limit.unit as usize).copied().unwrap_or_default());
        let window = self.counters.entry((domain.into(), descriptor.entries)).or_insert(Window { began: now, hits: 0 });
        if now - window.began >= length {
            *window = Window { began: now, hits: 0 };
        }
        window.hits = window.hits.saturating_add(descriptor.hits_addend.unwrap_or(hits));
        let allowed = u64::from(limit.requests_per_unit);
        Status {
            code: if window.hits > allowed && !is_shadow { OVER_LIMIT } else { OK },
            limit_remaining: allowed.saturating_sub(window.hits),
            duration_until_reset: Some(length.as_secs().saturating_sub((now - window.began).as_secs())),
            current_limit: Some(limit),
        }
    }

    /// The limit that holds for a descriptor, and whether it is in shadow mode, which counts but never refuses.
    fn limit(&self, domain: &str, descriptor: &Descriptor) -> Option<(Limit, bool)> {
        let mut configs = self.configs.iter().filter(|config| config.domain == domain).peekable();
        configs.peek()?;
        if let Some(own) = descriptor.limit {
            return Some((own, false));
        }
        let rule = configs.find_map(|config| find(&config.descriptors, &descriptor.entries))?;
        let policy = rule.rate_limit.as_ref().filter(|policy| !policy.unlimited)?;
        Some((Limit { requests_per_unit: policy.requests_per_unit, unit: policy.unit }, rule.shadow_mode))
    }
}

/// The rule that a descriptor's entries lead to. At each level, a rule for the exact value wins over one for any value.
fn find<'a>(rules: &'a [Rule], entries: &[Entry]) -> Option<&'a Rule> {
    let (entry, deeper) = entries.split_first()?;
    let with_value = |value: &str| rules.iter().find(|rule| rule.key == entry.key && rule.value == value);
    let rule = with_value(&entry.value).or_else(|| with_value(""))?;
    if deeper.is_empty() { Some(rule) } else { find(&rule.descriptors, deeper) }
}

#[derive(Message)]
struct RateLimitRequest {
    #[prost(string, tag = "1")]
    domain: String,
    #[prost(message, repeated, tag = "2")]
    descriptors: Vec<Descriptor>,
    #[prost(uint32, tag = "3")]
    hits_addend: u32,
}

#[derive(Message)]
struct Descriptor {
    #[prost(message, repeated, tag = "1")]
    entries: Vec<Entry>,
    #[prost(message, optional, tag = "2")]
    limit: Option<Limit>,
    #[prost(message, optional, tag = "3")]
    hits_addend: Option<u64>,
}

#[derive(Message, PartialEq, Eq, Hash)]
struct Entry {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(string, tag = "2")]
    value: String,
}

#[derive(Message, Clone, Copy)]
struct Limit {
    #[prost(uint32, tag = "1")]
    requests_per_unit: u32,
    #[prost(uint32, tag = "2")]
    unit: u32,
}

#[derive(Message)]
struct RateLimitResponse {
    #[prost(uint32, tag = "1")]
    overall_code: u32,
    #[prost(message, repeated, tag = "2")]
    statuses: Vec<Status>,
}

#[derive(Message)]
struct Status {
    #[prost(uint32, tag = "1")]
    code: u32,
    #[prost(message, optional, tag = "2")]
    current_limit: Option<Limit>,
    #[prost(uint64, tag = "3")]
    limit_remaining: u64,
    /// A `Duration` of whole seconds, which is encoded as a wrapped number is.
    #[prost(message, optional, tag = "4")]
    duration_until_reset: Option<u64>,
}

#[cfg(test)]
mod tests {
    use super::xds::Policy;
    use super::*;

    fn rule(key: &str, value: &str, a_minute: Option<u32>, descriptors: Vec<Rule>) -> Rule {
        let rate_limit = a_minute.map(|requests_per_unit| Policy { unit: 2, requests_per_unit, unlimited: false });
        Rule { key: key.into(), value: value.into(), rate_limit, descriptors, shadow_mode: false }
    }

    #[test]
    fn each_value_has_its_own_window_from_its_first_hit() {
        let users = vec![rule("user", "", Some(1), vec![]), rule("user", "admin", Some(2), vec![])];
        let config = Config { domain: "web".into(), descriptors: vec![rule("route", "a", None, users)] };
        let mut state = State { configs: vec![config], ..State::default() };
        let start = Instant::now();
        let mut passes = |route: &str, user: &str, second| {
            let entries =
                [("route", route), ("user", user)].map(|(key, value)| Entry { key: key.into(), value: value.into() });
            let descriptors = vec![Descriptor { entries: entries.into(), ..Descriptor::default() }];
            let request = RateLimitRequest { domain: "web".into(), descriptors, hits_addend: 0 };
            state.judge(request, start + Duration::from_secs(second)).overall_code == OK
        };
        assert_eq!([30, 89, 90].map(|second| passes("a", "ann", second)), [true, false, true]);
        assert_eq!([90; 2].map(|second| passes("a", "bob", second)), [true, false]);
        assert_eq!([90; 3].map(|second| passes("a", "admin", second)), [true, true, false]);
        assert_eq!([90; 3].map(|second| passes("b", "ann", second)), [true; 3]);
    }
}
