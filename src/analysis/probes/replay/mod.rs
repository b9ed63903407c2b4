//! The requests of a log, reduced to few enough to send. Once `MOST_DIFFERENT` requests are known, a new one is
//! represented by an earlier one, if the same rules take the two in both revisions.

mod file;
mod line;
mod original;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io::BufRead;

use super::Probes;
use crate::analysis::case::Case;
use crate::analysis::envoy_gateway::xds::container_port;
use crate::analysis::routing::Router;
use crate::analysis::routing::matches::{RequestPart, Sample};
use crate::analysis::routing::topology::ANY_HOST;
use crate::model::error::{Context, Error, Result};
use crate::model::finding::{Code, Finding};
use crate::model::k8s::ObjectKey;
use crate::model::k8s::reference::key_of;
use crate::model::message::{Exchange, Request, Tls};
use crate::model::pair::{Pair, Side};
pub use line::Line;
use original::Originals;

/// How many different requests are sent as they are.
const MOST_DIFFERENT: usize = 1_000;

const FORMATS: &str =
    "give Envoy's access log in JSON or in its default text form, ingress-nginx's, or a URL on each line";

/// For how many host names the listeners are remembered.
const MOST_HOSTS: usize = 10_000;

#[derive(Default)]
pub struct Replay {
    requests: Vec<Logged>,
    /// The lines that could be read.
    pub lines: usize,
    unreadable: usize,
    first_unreadable: Option<usize>,
    /// The lines for a host name that no Gateway takes.
    unserved: usize,
    /// The lines that count towards another request.
    represented: usize,
}

/// A route, and the field of one of its matches.
type MatchId = (ObjectKey, String);

struct Logged {
    lines: usize,
    /// For each Gateway that takes the host name, with the match that takes the request in each revision.
    cases: Vec<(Case, Pair<Option<MatchId>>)>,
}

/// A port of a Gateway that takes a host name, with the index of a listener on it in each revision.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Entrance {
    gateway: ObjectKey,
    port: u16,
    tls: bool,
    listeners: Pair<Option<usize>>,
}

fn entrances(routers: Pair<&Router<'_>>, line: &Line) -> Vec<Entrance> {
    let mut found: Vec<(bool, Entrance)> = Vec::new();
    for router in routers {
        for listener in router.topology.listeners.iter().filter(|listener| listener.is_http()) {
            let taken = router.virtual_host(&listener.socket, &line.host).filter(|(own, _)| own == listener.hostname());
            let Some((_, pattern)) = taken else { continue };
            let gateway = key_of(listener.gateway);
            let port = listener.port();
            let index_in = |router: &Router<'_>| {
                router.topology.listeners.iter().position(|it| it.port() == port && key_of(it.gateway) == gateway)
            };
            let entrance =
                Entrance { listeners: routers.map(index_in), tls: listener.protocol() == "HTTPS", gateway, port };
            found.push((pattern != ANY_HOST, entrance));
        }
    }
    found.retain(|(_, entrance)| line.tls.is_none_or(|tls| tls == entrance.tls));
    // The port that the line names counts most, then a listener made for this host, and then HTTPS.
    let rank = |(is_named, it): &(bool, Entrance)| {
        (line.port.is_some_and(|port| [it.port, container_port(it.port)].contains(&port)), *is_named, it.tls)
    };
    let best = found.iter().map(rank).max();
    let kept: indexmap::IndexSet<Entrance> =
        found.into_iter().filter(|it| Some(rank(it)) == best).map(|it| it.1).collect();
    kept.into_iter().collect()
}

/// The host name, the port and the use of TLS, as far as a line gives them.
type Origin = (String, Option<u16>, Option<bool>);

/// A request, with only the parts that routing looks at.
#[derive(PartialEq, Eq, Hash)]
struct RequestKey {
    origin: Origin,
    path: String,
    values: Vec<(RequestPart, String)>,
}

/// Where a request to one entrance goes in each revision, as indices of listeners and of matches.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Destination {
    listeners: Pair<Option<usize>>,
    matches: Pair<Option<usize>>,
}

/// Requests with the same routing can represent one another.
#[derive(PartialEq, Eq, Hash)]
struct Routing {
    destinations: Vec<Destination>,
    method: &'static str,
    /// Envoy normalises the path before it matches it, so the predicted destinations may be wrong.
    is_normalised: bool,
}

/// Adds lines to a `Replay`, and remembers which requests it has seen.
struct Reducer<'a> {
    routers: Pair<&'a Router<'a>>,
    /// The parts of a request that some match tests.
    tested: HashSet<&'a RequestPart>,
    entrances: HashMap<Origin, Vec<Entrance>>,
    /// Indices in `Replay::requests`.
    by_request: HashMap<RequestKey, usize>,
    /// The index in `Replay::requests` of the first request with each routing.
    by_routing: HashMap<Routing, usize>,
}

impl<'a> Reducer<'a> {
    fn new(routers: Pair<&'a Router<'a>>) -> Self {
        let conditions = routers.iter().flat_map(|router| &router.matches).flat_map(|matched| &matched.conditions);
        let tested = conditions.map(|(part, _)| part).collect();
        Self { routers, tested, entrances: HashMap::new(), by_request: HashMap::new(), by_routing: HashMap::new() }
    }

    /// The query parameters that no match tests are left out. They change no route, and may hold anything.
    fn sample(&self, line: &Line) -> Sample {
        let (path, query) = line.target.split_once('?').unwrap_or((&line.target, ""));
        let pairs = query.split('&').filter_map(|pair| pair.split_once('='));
        let pairs = pairs.map(|(name, value)| (RequestPart::Query(name.into()), value.to_owned()));
        let mut values: Vec<_> = pairs.filter(|(part, _)| self.tested.contains(part)).collect();
        values.push((RequestPart::Method, line.method.into()));
        Sample { path: path.into(), values }
    }

    /// `unlogged` are the headers and cookies that the request is known to have had.
    fn add(&mut self, line: &Line, unlogged: Vec<(RequestPart, String)>, replay: &mut Replay) {
        replay.lines += 1;
        let routers = self.routers;
        let mut sample = self.sample(line);
        sample.values.extend(unlogged);
        if self.entrances.len() > MOST_HOSTS {
            self.entrances.clear();
        }
        let origin = (line.host.clone(), line.port, line.tls);
        let entrances = self.entrances.entry(origin.clone()).or_insert_with(|| entrances(routers, line));
        if entrances.is_empty() || line.host.is_empty() {
            replay.unserved += 1;
            return;
        }
        let request = RequestKey { origin, path: sample.path.clone(), values: sample.values.clone() };
        if let Some(&index) = self.by_request.get(&request) {
            replay.requests[index].lines += 1;
            return;
        }

        let destinations: Vec<Destination> =
            entrances.iter().map(|entrance| Destination::new(routers, entrance, &line.host, &sample)).collect();
        let is_normalised = ["%", "//", "/.", ";"].iter().any(|part| sample.path.contains(part));
        let routing = Routing { destinations: destinations.clone(), method: line.method, is_normalised };
        let next_index = replay.requests.len();
        let first_alike = *self.by_routing.entry(routing).or_insert(next_index);
        if first_alike < next_index && self.by_request.len() >= MOST_DIFFERENT {
            replay.requests[first_alike].lines += 1;
            replay.represented += 1;
            return;
        }
        self.by_request.insert(request, next_index);
        let cases = entrances.iter().zip(destinations);
        let cases =
            cases.map(|(entrance, destination)| (case(entrance, line, &sample), destination.match_ids(routers)));
        replay.requests.push(Logged { lines: 1, cases: cases.collect() });
    }
}

impl Destination {
    fn new(routers: Pair<&Router<'_>>, entrance: &Entrance, host: &str, sample: &Sample) -> Self {
        let matches = Pair::from_fn(|side| {
            let router = routers[side];
            router.winner(&router.topology.listeners[entrance.listeners[side]?], host, sample)
        });
        Self { listeners: entrance.listeners, matches }
    }

    fn match_ids(self, routers: Pair<&Router<'_>>) -> Pair<Option<MatchId>> {
        Pair::from_fn(|side| {
            let matched = &routers[side].matches[self.matches[side]?];
            Some((key_of(matched.route), matched.field.clone()))
        })
    }
}

impl Replay {
    /// `complete` hears each line first, and may fill in its host.
    pub fn read(
        name: &str,
        mut log: impl BufRead,
        routers: Pair<&Router<'_>>,
        complete: &mut dyn FnMut(&mut Line),
    ) -> Result<Self> {
        let mut replay = Self::default();
        let mut reducer = Reducer::new(routers);
        let originals = Originals::new(routers.before);
        let mut hear = |number: usize, line: Option<Line>| match line {
            Some(mut line) => {
                complete(&mut line);
                let unlogged = originals.restore(&mut line);
                reducer.add(&line, unlogged, &mut replay);
            }
            None => {
                replay.unreadable += 1;
                replay.first_unreadable.get_or_insert(number);
            }
        };
        file::read(&mut log, &mut hear).or_input(format!("cannot read {name}"))?;
        if replay.lines == 0 {
            let message = format!("{name}:{}: no line of this file is a request", replay.first_unreadable.unwrap_or(1));
            return Err(Error::input(message).help(FORMATS));
        }
        Ok(replay)
    }

    /// Each request as it was logged, and again with the credentials that its rule asks for, since logs hold none.
    pub(super) fn cases(&self, probes: Pair<&Probes>) -> Vec<(usize, Case)> {
        let own_cases = probes.map(|probes| {
            let own = probes.probes.iter().filter(|probe| probe.purpose.is_none());
            own.map(|it| ((&it.case.gateway, it.case.request.port, &it.rule.route, &it.rule.field), &it.case))
                .collect::<HashMap<_, _>>()
        });
        let mut all = Vec::new();
        for (index, logged) in self.requests.iter().enumerate() {
            for (case, match_ids) in &logged.cases {
                all.push((index, case.clone()));
                for side in Side::BOTH {
                    if let Some((route, field)) = &match_ids[side]
                        && let Some(own) = own_cases[side].get(&(&case.gateway, case.request.port, route, field))
                    {
                        all.push((index, with_credentials_of(own, case)));
                    }
                }
            }
        }
        all
    }

    /// How many lines some of the requests stand for.
    pub fn lines_of(&self, requests: impl Iterator<Item = usize>) -> usize {
        BTreeSet::from_iter(requests).into_iter().map(|index| self.requests[index].lines).sum()
    }

    /// A warning if some lines were no requests. It does not point into the log, whose lines may hold credentials.
    pub fn warning(&self, name: &str) -> Option<Finding> {
        let message = format!(
            "{} of the {} entries of {name} could not be read, so the shares leave them out; the first is number {}",
            self.unreadable,
            self.lines + self.unreadable,
            self.first_unreadable?
        );
        Some(Finding::new(Code::NotRendered, message, FORMATS))
    }

    /// A line for the report that says how many of the log's lines were sent, and why the others were not.
    pub fn fact(&self) -> String {
        let parts = [
            (self.represented, "represented by a request that the same rules take".to_owned()),
            (self.unserved, "for hosts that no Gateway takes".into()),
            (self.unreadable, "that could not be read".into()),
        ];
        let parts = parts.iter().filter(|(lines, _)| *lines > 0).map(|(lines, what)| format!("; {lines} {what}"));
        let all = self.lines + self.unreadable;
        format!("log: {all} lines, sent as {} different requests{}", self.requests.len(), parts.collect::<String>())
    }
}

/// The query's values go as credentials, which are never shown.
fn case(entrance: &Entrance, line: &Line, sample: &Sample) -> Case {
    let exchange = Exchange::Http { method: line.method.into(), path: sample.path.clone(), body: String::new() };
    let mut case = Case::new(entrance.gateway.clone(), Request::new(exchange, &line.host, entrance.port));
    case.request.tls = entrance.tls.then(Tls::default);
    case.credentials.extend(sample.values.iter().filter(|(part, _)| *part != RequestPart::Method).cloned());
    case
}

fn with_credentials_of(admitted: &Case, logged: &Case) -> Case {
    let mut case = Case { certificate: admitted.certificate, login: admitted.login.clone(), ..logged.clone() };
    case.credentials.extend(admitted.credentials.iter().cloned());
    case.request.proxy_protocol = admitted.request.proxy_protocol;
    case
}
