//! How two answers to one request differ. `diff` and `upgrade` both decide it here.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt::{self, Display};

use itertools::Itertools;

use super::checks::{self, Unmet};
use super::configuration::where_different;
use super::masked::{self, without_login_state};
use super::{ANSWERED_BY, Answer, LOGIN, Observed, Status};
use crate::analysis::case::{Case, Check, Mask, Sending, Source, VARIES};
use crate::analysis::envoy_gateway::is_unsteady_header;
use crate::analysis::envoy_gateway::policies::oidc;
use crate::analysis::probes::{Probe, Rule};
use crate::model::finding::Change;
use crate::model::k8s::ObjectKey;
use crate::model::pair::Pair;
use crate::model::secrets;

/// Headers that follow from the length of an echo.
const FRAMING: [&str; 2] = ["content-length", "transfer-encoding"];

const LOCATION: &str = "header location";

/// The parts of an answer, by the name under which each is reported.
type Parts = BTreeMap<String, String>;

/// One side's answer, with the rule that gave it.
#[derive(Clone, Copy)]
pub struct Response<'a> {
    pub answer: &'a Answer,
    pub rule: Option<&'a Rule>,
    /// Each Backend, by the Service that stands in for it.
    pub backends: &'a BTreeMap<ObjectKey, ObjectKey>,
}

/// One request, and what each side answered.
pub struct Comparison<'a> {
    pub case: &'a Case,
    /// The probes that asked for the request, on either side.
    pub probes: &'a [&'a Probe],
    pub responses: Pair<Response<'a>>,
    /// The later key of each object that has another name now.
    pub renamed: &'a HashMap<ObjectKey, ObjectKey>,
    pub headers: Headers,
}

/// Which headers and bodies count.
#[derive(Clone, Copy, PartialEq)]
pub enum Headers {
    All,
    /// Only those that the manifests set. A release may change Envoy's own without breaking anything.
    OfManifests,
}

pub struct Difference {
    pub change: Change,
    /// Such as `401` and `200 from admin`.
    pub answers: Pair<String>,
    /// Every status on either side. Empty where the difference is in a count of many requests.
    pub statuses: BTreeSet<Status>,
    pub details: Vec<Detail>,
    /// Neither side serves the request.
    pub is_refused: bool,
}

/// A part that differs, beside the status and the backend.
pub struct Detail {
    /// Such as `header x-frame-options`.
    pub part: String,
    /// Masked, and shortened to where they differ.
    values: Pair<String>,
}

impl Display for Detail {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {} -> {}", self.part, self.values.before, self.values.after)
    }
}

impl Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let answers = self.answers.differs().then(|| format!("{} -> {}", self.answers.before, self.answers.after));
        f.write_str(&answers.into_iter().chain(self.details.iter().map(Detail::to_string)).join("; "))
    }
}

impl Difference {
    /// The answers and the details, without anything that can repeat the request's path, query or `host`. A rewrite can
    /// rearrange those in any way, so a detail only names its part, and a redirect keeps only a host of its own.
    pub fn without_request(&self, host: &str) -> (Pair<String>, Vec<String>) {
        let answers = self.answers.as_ref().map(|answer| {
            let Some((status, location)) = answer.split_once(" to ") else { return answer.clone() };
            match url::Url::parse(location) {
                Ok(url) if url.host_str() == Some(host) => {
                    format!("{status} to {}://(the same host)/...", url.scheme())
                }
                Ok(url) => format!("{status} to {}/...", url.origin().ascii_serialization()),
                Err(_) => format!("{status} to ..."),
            }
        });
        let mut parts: BTreeSet<&str> = self.details.iter().map(|detail| detail.part.as_str()).collect();
        if self.answers.differs() && !answers.differs() {
            parts.insert(LOCATION);
        }
        (answers, parts.iter().map(|part| format!("{part} differs")).collect())
    }

    fn of_counts(change: Change, answers: Pair<String>, details: Vec<Detail>) -> Self {
        Self { change, answers, statuses: BTreeSet::new(), details, is_refused: false }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Served,
    Refused,
    Unrouted,
}

impl<'a> Response<'a> {
    /// What became of each reply.
    fn fates(&self, case: &Case) -> Vec<Fate> {
        let details = self.answer.log.as_ref().map_or("", |log| &log.details);
        let is_login = |reply: &Observed| {
            ["denied", oidc::RESPONSE_DETAIL].iter().any(|word| details.contains(word))
                || reply.headers.get("location").is_some_and(|location| location.contains(VARIES))
        };
        let fate = |reply: &Observed| match reply.status {
            _ if reply.backend.is_some() => Fate::Served,
            Status::Http(300..400) if is_login(reply) => Fate::Refused,
            Status::Http(..400) => Fate::Served,
            // The backend was reached, and was told to fail or to be slow.
            Status::Http(500..) if case.is_steered() && !details.contains("direct_response") => Fate::Served,
            Status::Http(_) if details == "via_upstream" => Fate::Served,
            Status::Http(_) | Status::Grpc(_) if details != "route_not_found" => Fate::Refused,
            _ => Fate::Unrouted,
        };
        self.answer.replies.iter().map(fate).collect()
    }

    /// Whether chance, or a hash of addresses, decides which of the rule's backends answers.
    fn is_by_chance(&self, case: &Case) -> bool {
        self.rule.is_some_and(|rule| rule.targets.len() > 1 && (rule.is_pinned || case.sending != Sending::Stable))
    }

    /// The backend that gave a reply, as the manifests name it.
    fn backend_of(&self, reply: &'a Observed) -> Option<&'a ObjectKey> {
        reply.backend.as_ref().map(|service| self.backends.get(service).unwrap_or(service))
    }

    /// The backends that answered or, where chance chose among them, all that could have.
    fn backends(&self, case: &Case) -> BTreeSet<&'a ObjectKey> {
        let answered: BTreeSet<&ObjectKey> = self.answer.replies.iter().filter_map(|it| self.backend_of(it)).collect();
        match self.rule {
            Some(rule) if self.is_by_chance(case) && !answered.is_empty() => {
                rule.targets.iter().map(|target| &target.key).collect()
            }
            _ => answered,
        }
    }

    /// The ports on which the rule calls a backend.
    fn ports(&self, backend: &ObjectKey) -> BTreeSet<&'a str> {
        let targets = self.rule.into_iter().flat_map(|rule| &rule.targets);
        targets.filter(|target| target.key == *backend).map(|target| target.port.as_str()).collect()
    }

    fn statuses(&self) -> BTreeSet<Status> {
        let status = |reply: &Observed| match &reply.status {
            // Whether a refused connection ends with an alert or a reset is a race.
            Status::Broken | Status::NoProxy => Status::Refused,
            other => other.clone(),
        };
        self.answer.replies.iter().map(status).collect()
    }
}

impl Comparison<'_> {
    /// `None` if the answers are the same.
    pub fn difference(&self) -> Option<Difference> {
        match self.case.sending {
            Sending::Sample { .. } | Sending::Burst { .. } | Sending::Session(_) | Sending::Together(_) => {
                self.of_many_requests()
            }
            _ => self.of_one_request(),
        }
    }

    fn backends(&self) -> Pair<BTreeSet<&ObjectKey>> {
        self.responses.map(|response| response.backends(self.case))
    }

    fn has_other_backends(&self) -> bool {
        let Pair { before, after } = self.backends();
        before.into_iter().map(|key| self.renamed.get(key).unwrap_or(key)).collect::<BTreeSet<_>>() != after
            || after.iter().any(|backend| self.has_other_ports(backend))
    }

    /// Another port of a Service is another backend.
    fn has_other_ports(&self, backend: &ObjectKey) -> bool {
        let ports = self.responses.map(|response| response.ports(backend));
        ports.differs() && ports.iter().all(|ports| !ports.is_empty())
    }

    /// A backend's name, with its namespace if the backends are in several.
    fn name(&self, backend: &ObjectKey) -> String {
        if self.backends().into_iter().flatten().map(|key| &key.namespace).all_equal() {
            backend.name.clone()
        } else {
            format!("{}/{}", backend.namespace, backend.name)
        }
    }

    fn of_one_request(&self) -> Option<Difference> {
        let fates = self.responses.map(|response| response.fates(self.case));
        let is_served = fates.as_ref().map(|fates| fates.contains(&Fate::Served));
        let statuses = self.responses.map(|response| response.statuses());
        let is_alike = !statuses.differs() && !is_served.differs();
        if !is_alike && fates.iter().flatten().all(|fate| *fate == Fate::Unrouted) {
            return None;
        }
        let has_backend = self.backends().map(|backends| !backends.is_empty());
        let has_other_backends = self.has_other_backends();

        // Under another status everything else differs too, and listing it would bury the point.
        let mut details = Vec::new();
        if is_alike && !has_backend.differs() {
            // An upgrade keeps the backends' addresses, so a hash chooses the same one before and after.
            let keeps_backend = self.headers == Headers::OfManifests && self.case.sending == Sending::Stable;
            if keeps_backend || !self.responses.iter().any(|response| response.is_by_chance(self.case)) {
                details = differing(self.responses.map(|response| self.parts(response.answer, has_other_backends)));
            }
            details.extend(differing(self.facts()));
            if details.is_empty() && !has_other_backends {
                return None;
            }
        }
        let change = match (is_served.before, is_served.after) {
            (false, true) => Change::Opened,
            (true, false) => Change::Closed,
            _ if has_other_backends && has_backend.before && has_backend.after => Change::Rerouted,
            _ => Change::Altered,
        };
        // The answers show a new location, unless the two differ only in a Secret's value.
        let answers = self.responses.map(|response| self.summary(response));
        if answers.as_ref().map(|answer| secrets::mask(answer)).differs() {
            details.retain(|detail| !detail.part.starts_with(LOCATION));
        }
        let is_refused = !is_served.before && !is_served.after;
        Some(Difference { change, answers, statuses: statuses.into_iter().flatten().collect(), details, is_refused })
    }

    /// Such as `200 from cart` or `301 to https://shop.test/`.
    fn summary(&self, response: Response<'_>) -> String {
        let status = response.statuses().iter().map(Status::to_string).sorted().join(", ");
        let backends = response.backends(self.case);
        if !backends.is_empty() {
            let name = |key: &ObjectKey| {
                let ports = response.ports(key).iter().join(" and ");
                if self.has_other_ports(key) { format!("{}:{ports}", self.name(key)) } else { self.name(key) }
            };
            return format!("{status} from {}", backends.into_iter().map(name).join(", "));
        }
        match response.answer.location() {
            Some(location) => format!("{status} to {}", without_login_state(location)),
            None => status,
        }
    }

    /// For a split, a rate limit or a session, whose single replies depend on chance or on the clock.
    fn of_many_requests(&self) -> Option<Difference> {
        // Where a single request is answered differently, that says it better.
        let is_burst = matches!(self.case.sending, Sending::Burst { .. });
        if self.responses.iter().any(|it| it.answer.delivered() == 0) || (self.has_other_backends() && !is_burst) {
            return None;
        }
        if let Some(difference) = self.probes.iter().find_map(|probe| self.of_counts(probe)) {
            return Some(difference);
        }
        let details = differing(self.facts());
        (!details.is_empty())
            .then(|| Difference::of_counts(Change::Altered, Pair::from_fn(|_| "served".into()), details))
    }

    /// A split or a limit that holds on one side and not on the other.
    fn of_counts(&self, probe: &Probe) -> Option<Difference> {
        let check = probe.checks.iter().find(|check| matches!(check, Check::Shares | Check::Limit { .. }))?;
        let unmet = self.responses.map(|response| checks::unmet(check, &probe.rule, response.answer));
        let is_inconclusive = unmet.iter().any(|unmet| matches!(unmet, Some(Unmet::Inconclusive(_))));
        if is_inconclusive || unmet.before.is_some() == unmet.after.is_some() {
            return None;
        }
        if matches!(check, Check::Shares) {
            let shares = self.responses.map(|response| self.shares(response));
            return Some(Difference::of_counts(Change::Rerouted, shares, Vec::new()));
        }
        let answers = self.responses.map(|response| response.answer);
        let change =
            if answers.after.delivered() > answers.before.delivered() { Change::Opened } else { Change::Closed };
        let counts = answers.map(|answer| format!("{} of {} served", answer.delivered(), answer.samples()));
        Some(Difference::of_counts(change, counts, Vec::new()))
    }

    /// Such as `cart 90%, canary 10%`.
    fn shares(&self, response: Response<'_>) -> String {
        let share = |reply| {
            let who = response.backend_of(reply).map_or_else(|| reply.status.to_string(), |key| self.name(key));
            format!("{who} {}%", reply.count * 100 / response.answer.samples())
        };
        response.answer.replies.iter().map(share).join(", ")
    }

    fn facts(&self) -> Pair<Parts> {
        let is_checked = |name: &str| {
            let mut checks = self.probes.iter().flat_map(|probe| &probe.checks);
            checks.any(|check| matches!(check, Check::Fact(own, _) if *own == name))
        };
        self.responses.map(|response| {
            let mut facts = response.answer.facts.clone();
            facts.remove(ANSWERED_BY);
            facts.retain(|name, _| self.headers == Headers::All || name == LOGIN || is_checked(name));
            facts.entry(LOGIN.into()).and_modify(|step| *step = "fails".into());
            facts
        })
    }

    /// The parts of all of an answer's replies. With the same weighted backends on both sides, each backend's parts are
    /// compared by themselves.
    fn parts(&self, answer: &Answer, has_other_backends: bool) -> Parts {
        let masks = self.masks(answer);
        let mut all = BTreeMap::<String, BTreeSet<String>>::new();
        for reply in &answer.replies {
            let whose = match &reply.backend {
                Some(backend) if answer.replies.len() > 1 && !has_other_backends => format!(" ({})", backend.name),
                _ => String::new(),
            };
            for (part, value) in self.parts_of_reply(reply, &masks) {
                all.entry(part + &whose).or_default().insert(value);
            }
        }
        all.into_iter().map(|(part, values)| (part, values.iter().join(", "))).collect()
    }

    /// What the manifests say about the headers and the body. The rule that gave `answer` comes first.
    fn masks(&self, answer: &Answer) -> Vec<Mask> {
        if self.headers == Headers::OfManifests {
            return self.probes.iter().map(|probe| masked::mask(probe)).collect();
        }
        let own_first = self.responses.iter().sorted_by_key(|response| !std::ptr::eq(response.answer, answer));
        own_first.filter_map(|response| response.rule).map(|rule| rule.mask.clone()).collect()
    }

    /// Every part of a reply but its status and backend.
    fn parts_of_reply(&self, reply: &Observed, masks: &[Mask]) -> Parts {
        let mut parts = Parts::new();
        for (name, value) in &reply.headers {
            let source = masks.iter().find_map(|mask| mask.response.get(name));
            parts.extend(self.header(name, value, source).map(|value| (format!("header {name}"), value)));
        }
        for (name, value) in &reply.received {
            let source = masks.iter().find_map(|mask| mask.received.get(name));
            parts.extend(self.header(name, value, source).map(|value| (format!("received header {name}"), value)));
        }
        // A stand-in has another address in each revision.
        let is_address = reply.host.split(':').next().is_some_and(|host| host.parse::<std::net::Ipv4Addr>().is_ok());
        parts.insert("received host".into(), if is_address { VARIES.into() } else { reply.host.clone() });
        parts.insert("received path".into(), reply.path.clone());
        parts.insert("TLS to the backend".into(), if reply.encrypted { "on" } else { "off" }.into());

        let is_steady = matches!(reply.status, Status::Http(..500)) && !reply.headers.contains_key("content-encoding");
        if let Some(source) = masks.iter().find_map(|mask| mask.body.as_ref()) {
            parts.insert("body".into(), format!("{:?}", source.stable(&reply.body)));
        } else if is_steady && self.headers == Headers::All {
            parts.insert("body".into(), format!("{:?}", reply.body));
        }
        parts
    }

    /// A header's value without what varies by itself, or `None` if the header does not count.
    fn header(&self, name: &str, value: &str, source: Option<&Source>) -> Option<String> {
        let is_of_manifests = source.is_some() || name == "location";
        if FRAMING.contains(&name) || (self.headers == Headers::OfManifests && !is_of_manifests) {
            return None;
        }
        let is_session =
            self.case.login.is_some() && (value.len() > 100 || ["cookie", "authorization"].contains(&name));
        if is_session || is_unsteady_header(name) {
            return Some(VARIES.into());
        }
        if name == "set-cookie" {
            return (!value.is_empty()).then(|| oidc::without_cookie_details(value));
        }
        Some(match source {
            None | Some(Source::Removed) => value.into(),
            Some(source) => source.stable(value),
        })
    }
}

fn differing(parts: Pair<Parts>) -> Vec<Detail> {
    let names: BTreeSet<&String> = parts.iter().flat_map(Parts::keys).collect();
    let mut details = Vec::new();
    for name in names {
        let values = parts.as_ref().map(|parts| parts.get(name).map_or("absent", String::as_str));
        if values.differs() {
            details.push(Detail { part: name.clone(), values: where_different(values) });
        }
    }
    details
}
