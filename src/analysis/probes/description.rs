//! Says in words which requests a class holds.

use itertools::Itertools;

use crate::analysis::routing::classes::{Class, METHODS, Table};
use crate::analysis::routing::losers::condition;
use crate::analysis::routing::matches::{Match, Path, RequestPart};
use crate::analysis::routing::topology::{ANY_HOST, Listener};
use crate::model::k8s::Object;
use crate::model::pair::{Pair, Side};

/// How many of the matches that take other requests of the same path are named.
const MOST_EXCEPTIONS: usize = 2;

/// Such as `https://shop.test, any method but GET, under /files, without header x-beta = yes`.
pub fn of_class(listener: &Listener<'_>, host: &str, class: &Class<'_, '_>, tables: Pair<&Table<'_, '_>>) -> String {
    let winners: Vec<&Match<'_>> = class.winners.into_iter().flatten().collect();
    let mut parts = vec![origin(listener, host), methods(class, &winners)];
    parts.extend(winners.iter().max_by_key(|it| (it.rank().path_type, it.rank().path_length)).map(|it| path(it)));
    let required: Vec<String> = winners.iter().flat_map(|matched| conditions(matched)).unique().collect();
    if !required.is_empty() {
        parts.push(format!("with {}", required.join(" and ")));
    }

    // A match that comes first would take the request, if that had one more header or parameter.
    let mut exceptions = Vec::new();
    for side in Side::BOTH {
        let is_winner = |matched: &Match<'_>| class.winners[side].is_some_and(|it| std::ptr::eq(it, matched));
        for earlier in tables[side].iter().take_while(|it| !is_winner(it)).filter(|it| it.fits_path(&class.sample.path))
        {
            exceptions.push(conditions(earlier).filter(|it| !required.contains(it)).join(" and "));
        }
    }
    let exceptions: Vec<String> = exceptions.into_iter().filter(|it| !it.is_empty()).unique().collect();
    if !exceptions.is_empty() {
        let more = if exceptions.len() > MOST_EXCEPTIONS { " or the like" } else { "" };
        parts.push(format!("without {}{more}", exceptions.iter().take(MOST_EXCEPTIONS).join(" or ")));
    }
    parts.join(", ")
}

fn origin(listener: &Listener<'_>, host: &str) -> String {
    let (scheme, usual_port) = if listener.protocol() == "HTTPS" { ("https", 443) } else { ("http", 80) };
    let port = if listener.port() == usual_port { String::new() } else { format!(":{}", listener.port()) };
    format!("{scheme}://{}{port}", if host == ANY_HOST { "(any host)" } else { host })
}

fn methods(class: &Class<'_, '_>, winners: &[&Match<'_>]) -> String {
    let (own, others): (Vec<_>, Vec<_>) = METHODS.iter().enumerate().partition(|(it, _)| class.methods.contains(it));
    let names = |methods: &[(usize, &&str)]| methods.iter().map(|(_, name)| name).join(" or ");
    if winners.iter().any(|matched| matched.route.kind() == "GRPCRoute") {
        "gRPC".into()
    } else if others.is_empty() {
        "any method".into()
    } else if others.len() < own.len() {
        format!("any method but {}", names(&others))
    } else {
        names(&own)
    }
}

fn path(matched: &Match<'_>) -> String {
    match &matched.path {
        Path::Prefix(prefix) if prefix.is_empty() => "under /".into(),
        Path::Prefix(prefix) => format!("under {prefix}"),
        Path::Whole(pattern) if pattern.is_exact() => format!("exactly {}", pattern.text()),
        Path::Whole(pattern) => format!("matching {}", pattern.text()),
    }
}

fn conditions<'m>(matched: &'m Match<'_>) -> impl Iterator<Item = String> + 'm {
    let others = matched.conditions.iter().filter(|(part, _)| *part != RequestPart::Method);
    others.map(|(part, pattern)| condition(part, pattern))
}
