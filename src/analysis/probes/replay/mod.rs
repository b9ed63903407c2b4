//! The requests of a log, reduced to few enough to send. Past the first different ones, a line counts towards an
//! earlier request that the same rules take in both revisions.

mod line;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io::{BufRead, Read};

use super::Probes;
use crate::analysis::case::Case;
use crate::analysis::envoy_gateway::xds::container_port;
use crate::analysis::routing::Router;
use crate::analysis::routing::matches::{RequestPart, Sample};
use crate::analysis::routing::topology::ANY_HOST;
use crate::model::error::{Context, Error, Result};
use crate::model::k8s::ObjectKey;
use crate::model::k8s::reference::key_of;
use crate::model::message::{Exchange, Request, Tls};
use line::Line;

/// How many different requests are sent as they are.
const MOST_DIFFERENT: usize = 1_000;

/// In bytes. A longer line cannot be read.
const LONGEST_LINE: u64 = 1 << 20;

/// A file that starts with this many lines that cannot be read is in another format.
const PATIENCE: usize = 10_000;

/// For how many host names the listeners are remembered.
const MOST_HOSTS: usize = 10_000;

#[derive(Default)]
pub struct Replay {
    requests: Vec<Logged>,
    /// The lines that could be read.
    pub lines: usize,
    unreadable: usize,
    first_unreadable: usize,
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
    cases: Vec<(Case, [Option<MatchId>; 2])>,
}

/// A port of a Gateway that takes a host name, with a place in each revision's listeners.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Entrance {
    gateway: ObjectKey,
    port: u16,
    tls: bool,
    listeners: [Option<usize>; 2],
}

fn entrances(routers: [&Router<'_>; 2], line: &Line) -> Vec<Entrance> {
    let mut found: Vec<(bool, Entrance)> = Vec::new();
    for router in routers {
        for listener in router.topology.listeners.iter().filter(|listener| listener.is_http()) {
            let taken = router.virtual_host(&listener.socket, &line.host).filter(|(own, _)| own == listener.hostname());
            let Some((_, pattern)) = taken else { continue };
            let (gateway, port) = (key_of(listener.gateway), listener.socket.1);
            let place = |router: &Router<'_>| {
                router.topology.listeners.iter().position(|it| it.socket.1 == port && key_of(it.gateway) == gateway)
            };
            let entrance =
                Entrance { listeners: routers.map(place), tls: listener.protocol() == "HTTPS", gateway, port };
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

impl Replay {
    pub fn read(name: &str, mut log: impl BufRead, routers: [&Router<'_>; 2]) -> Result<Self> {
        let conditions = routers.iter().flat_map(|router| &router.matches).flat_map(|matched| &matched.conditions);
        let matched: HashSet<&RequestPart> = conditions.map(|(part, _)| part).collect();
        let (mut replay, mut bytes, mut number) = (Self::default(), Vec::new(), 0);
        let (mut hosts, mut different, mut alike) = (HashMap::new(), HashMap::new(), HashMap::new());
        while replay.lines > 0 || replay.unreadable < PATIENCE {
            bytes.clear();
            let reading = || format!("cannot read {name}");
            if log.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut bytes).or_input(reading())? == 0 {
                break;
            }
            if bytes.len() as u64 == LONGEST_LINE && bytes.last() != Some(&b'\n') {
                log.skip_until(b'\n').or_input(reading())?;
                bytes = b"?".into();
            }
            number += 1;
            let text = String::from_utf8_lossy(&bytes);
            let text = text.trim_start_matches('\u{feff}').trim();
            let Some(line) = Line::parse(text) else {
                if !text.is_empty() && !text.starts_with('#') {
                    replay.first_unreadable = if replay.unreadable == 0 { number } else { replay.first_unreadable };
                    replay.unreadable += 1;
                }
                continue;
            };
            replay.lines += 1;
            // A query's other values change no route, and may be anything.
            let (path, query) = line.target.split_once('?').unwrap_or((&line.target, ""));
            let pairs = query.split('&').filter_map(|pair| pair.split_once('='));
            let pairs = pairs.map(|(name, value)| (RequestPart::Query(name.into()), value.to_owned()));
            let mut sample =
                Sample { path: path.into(), values: pairs.filter(|(part, _)| matched.contains(part)).collect() };
            sample.values.push((RequestPart::Method, line.method.into()));
            if hosts.len() > MOST_HOSTS {
                hosts.clear();
            }
            let place = (line.host.clone(), line.port, line.tls);
            let entrances: &Vec<Entrance> = hosts.entry(place.clone()).or_insert_with(|| entrances(routers, &line));
            let request = (place, sample.path.clone(), sample.values.clone());
            if entrances.is_empty() {
                replay.unserved += 1;
            } else if let Some(&index) = different.get(&request) {
                let known: &mut Logged = &mut replay.requests[index];
                known.lines += 1;
            } else {
                let winner = |it: &Entrance, side: usize| {
                    routers[side].winner(&routers[side].topology.listeners[it.listeners[side]?], &line.host, &sample)
                };
                let winners = Vec::from_iter(entrances.iter().map(|it| (it.listeners, [winner(it, 0), winner(it, 1)])));
                // Envoy tidies such a path before it matches it, so the prediction may not hold.
                let is_untidy = ["%", "//", "/.", ";"].iter().any(|part| path.contains(part));
                let index = *alike.entry((winners.clone(), line.method, is_untidy)).or_insert(replay.requests.len());
                if index < replay.requests.len() && different.len() >= MOST_DIFFERENT {
                    replay.requests[index].lines += 1;
                    replay.represented += 1;
                    continue;
                }
                different.insert(request, replay.requests.len());
                let cases = entrances.iter().zip(winners).map(|(entrance, (_, winners))| {
                    let rule = |side: usize| {
                        winners[side]
                            .map(|it| &routers[side].matches[it])
                            .map(|it| (key_of(it.route), it.field.clone()))
                    };
                    (case(entrance, &line, &sample), [rule(0), rule(1)])
                });
                replay.requests.push(Logged { lines: 1, cases: cases.collect() });
            }
        }
        if replay.lines == 0 {
            let error =
                Error::input(format!("{name}:{}: no line of this file is a request", replay.first_unreadable.max(1)));
            return Err(
                error.help("give Envoy's access log in JSON or in its default text form, or a URL on each line")
            );
        }
        Ok(replay)
    }

    /// Each request as it was logged, and again with the credentials that its rule asks for, as logs hold none.
    pub(super) fn cases(&self, probes: [&Probes; 2]) -> Vec<(usize, Case)> {
        let own = probes.map(|probes| {
            let own = probes.probes.iter().filter(|probe| probe.purpose.is_none());
            HashMap::<_, _>::from_iter(
                own.map(|it| ((&it.case.gateway, it.case.request.port, &it.rule.route, &it.rule.field), &it.case)),
            )
        });
        let mut all = Vec::new();
        for (index, logged) in self.requests.iter().enumerate() {
            for (case, rules) in &logged.cases {
                all.push((index, case.clone()));
                let rules = rules.iter().zip(&own).filter_map(|(rule, own)| Some((rule.as_ref()?, own)));
                for admitted in
                    rules.filter_map(|((route, field), own)| own.get(&(&case.gateway, case.request.port, route, field)))
                {
                    let mut case =
                        Case { certificate: admitted.certificate, login: admitted.login.clone(), ..case.clone() };
                    case.credentials.extend(admitted.credentials.iter().cloned());
                    case.request.proxy_protocol = admitted.request.proxy_protocol;
                    all.push((index, case));
                }
            }
        }
        all
    }

    /// How many lines some of the requests stand for.
    pub fn lines_of(&self, requests: impl Iterator<Item = usize>) -> usize {
        BTreeSet::from_iter(requests).into_iter().map(|index| self.requests[index].lines).sum()
    }

    /// What became of the log's lines.
    pub fn fact(&self) -> String {
        let parts = [
            (self.represented, "stood for by a request that the same rules take".to_owned()),
            (self.unserved, "for hosts that no Gateway takes".into()),
            (self.unreadable, format!("that could not be read, the first at line {}", self.first_unreadable)),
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
