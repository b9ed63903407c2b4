//! Splits all possible requests for one host into the classes that two route tables treat alike.
//!
//! A class is the set of requests that one match takes in the first table and one in the second. Finding them all takes
//! two steps. Paths are first divided by the matches that they fit. Within each of those sets, every condition of a
//! match asks for a value to be there, so the request most likely to be taken by two given matches is the one that has
//! only what those two ask for. If an earlier match takes that one, it takes all the others too.

use std::collections::{BTreeSet, HashMap, HashSet};

use indexmap::{IndexMap, IndexSet};
use itertools::{Itertools, iproduct};

use super::matches::{Match, Path, RequestPart, Sample};
use super::pattern::Pattern;
use super::witnesses::{Sendable, witnesses};
use crate::model::k8s::Object;
use crate::model::pair::Pair;

/// The methods that a match can name, the plainest first. gatelab sends no CONNECT.
pub const METHODS: [&str; 8] = ["GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "HEAD", "TRACE"];

/// How many requests are routed, for one host, before the split is given up as too large.
const MOST_TRIES: usize = 200_000;

/// The matches of one virtual host, in the order in which Envoy tries them.
pub type Table<'r, 'a> = Vec<&'r Match<'a>>;

pub struct Class<'r, 'a> {
    /// The match that takes its requests in each table.
    pub winners: Pair<Option<&'r Match<'a>>>,
    /// The plainest of its requests.
    pub sample: Sample,
    /// The methods that its requests can have, as indices in `METHODS`.
    pub methods: BTreeSet<usize>,
}

pub struct Split<'r, 'a> {
    /// Without the class that neither table takes.
    pub classes: Vec<Class<'r, 'a>>,
    /// Why some classes may be missing.
    pub shortfall: Option<&'static str>,
}

const INTRICATE_EXPRESSION: &str = "a regular expression is too intricate, or is not valid";
const TOO_MANY_MATCHES: &str = "too many matches on one path differ only in their headers or parameters";

pub fn split<'r, 'a>(tables: Pair<&Table<'r, 'a>>) -> Split<'r, 'a> {
    let mut search = Search { tables, classes: IndexMap::new(), values: HashMap::new(), tries: 0, shortfall: None };
    let mut seen = HashSet::new();
    for path in search.paths() {
        let rivals = tables.map(|table| rivals_for(table, &path));
        let is_new = seen.insert(rivals.as_ref().map(|rivals| Vec::from_iter(rivals.iter().map(|it| it.address()))));
        if is_new {
            search.add_classes(&path, rivals.as_ref());
        }
    }
    Split { classes: search.classes.into_values().collect(), shortfall: search.shortfall }
}

/// The match of a table that takes a request.
pub fn winner<'r, 'a>(table: &Table<'r, 'a>, sample: &Sample) -> Option<&'r Match<'a>> {
    table.iter().copied().find(|matched| matched.fits(sample))
}

/// The matches that can take a request for a path. One that has no conditions leaves nothing to those after it.
fn rivals_for<'r, 'a>(table: &Table<'r, 'a>, path: &str) -> Table<'r, 'a> {
    let fitting = table.iter().copied().filter(|matched| matched.fits_path(path));
    fitting.take_while_inclusive(|matched| !matched.conditions.is_empty()).collect()
}

struct Search<'t, 'r, 'a> {
    tables: Pair<&'t Table<'r, 'a>>,
    /// By the addresses of their winners.
    classes: IndexMap<Pair<Option<usize>>, Class<'r, 'a>>,
    /// For each part that an expression tests, a value for each combination of the patterns on that part.
    values: HashMap<RequestPart, Vec<String>>,
    tries: usize,
    shortfall: Option<&'static str>,
}

impl<'r, 'a> Search<'_, 'r, 'a> {
    fn matches(&self) -> impl Iterator<Item = &'r Match<'a>> {
        self.tables.into_iter().flatten().copied()
    }

    fn patterns_on(&self, part: &RequestPart) -> Vec<&'r Pattern> {
        let conditions = self.matches().flat_map(|matched| &matched.conditions);
        conditions.filter(|(own, _)| own == part).map(|(_, pattern)| pattern).collect()
    }

    /// At least one path for each set of matches that a path can fit, the plainest first.
    fn paths(&mut self) -> IndexSet<String> {
        let mut paths: IndexSet<String> = self.matches().flat_map(|it| it.paths.iter().take(1).cloned()).collect();
        let written: Vec<&str> = self.matches().map(|matched| matched.path.text()).collect();
        let mut words = ["gatelab".to_owned()].into_iter().chain((2..).map(|number| format!("gatelab{number}")));
        let unused = words.find(|word| written.iter().all(|path| !path.contains(word))).unwrap_or_default();
        let mut expressions = IndexSet::new();
        let mut has_expression = false;
        for matched in self.matches() {
            match &matched.path {
                Path::Prefix(prefix) => {
                    paths.extend([format!("{prefix}/{unused}"), format!("/{}", prefix.trim_start_matches('/'))]);
                    expressions.insert(format!("{}(/.*)?", regex::escape(prefix)));
                }
                Path::Whole(pattern) => {
                    paths.extend(matched.paths.iter().cloned());
                    expressions.insert(pattern.expression());
                    has_expression |= !pattern.is_exact();
                }
            }
        }
        let on_grpc_methods = self.patterns_on(&RequestPart::Path);
        if has_expression || !on_grpc_methods.is_empty() {
            expressions.extend(on_grpc_methods.iter().map(|pattern| pattern.expression()));
            paths.extend(self.witnesses(expressions, Sendable::Path));
        }
        paths
    }

    fn witnesses(&mut self, expressions: IndexSet<String>, sendable: Sendable) -> Vec<String> {
        witnesses(&Vec::from_iter(expressions), sendable).unwrap_or_else(|| {
            self.shortfall = Some(INTRICATE_EXPRESSION);
            Vec::new()
        })
    }

    /// The values of a part that fit all of `wanted`, and between them every combination of the other patterns.
    fn values_fitting(&mut self, part: &RequestPart, wanted: &[&Pattern]) -> Vec<String> {
        let fits = |value: &String| wanted.iter().all(|pattern| pattern.fits(value));
        if let Some(exact) = wanted.iter().find(|pattern| pattern.is_exact()) {
            return [exact.text().to_owned()].into_iter().filter(fits).collect();
        }
        if !self.values.contains_key(part) {
            let patterns = self.patterns_on(part);
            let sendable =
                if matches!(part, RequestPart::Header(_)) { Sendable::HeaderValue } else { Sendable::Parameter };
            let mut values: IndexSet<String> = patterns.iter().flat_map(|pattern| pattern.values()).collect();
            values.extend(self.witnesses(patterns.iter().map(|pattern| pattern.expression()).collect(), sendable));
            self.values.insert(part.clone(), values.into_iter().collect());
        }
        self.values[part].iter().filter(|value| fits(value)).cloned().collect()
    }

    fn add_classes(&mut self, path: &str, rivals: Pair<&Table<'r, 'a>>) {
        let choices = rivals.map(|rivals| Vec::from_iter([None].into_iter().chain(rivals.iter().copied().map(Some))));
        for (before, after) in iproduct!(&choices.before, &choices.after) {
            for values in self.least_values(before.iter().chain(after).copied()) {
                if self.tries > MOST_TRIES {
                    self.shortfall = Some(TOO_MANY_MATCHES);
                    return;
                }
                self.try_each_method(path, &values, rivals);
            }
        }
    }

    /// The sets of headers, cookies and parameters that have what some matches ask for, and nothing else.
    fn least_values(&mut self, matches: impl Iterator<Item = &'r Match<'a>>) -> Vec<Vec<(RequestPart, String)>> {
        let mut wanted = IndexMap::<&RequestPart, Vec<&Pattern>>::new();
        for (part, pattern) in matches.flat_map(|matched| &matched.conditions) {
            if !matches!(part, RequestPart::Method | RequestPart::Path) {
                wanted.entry(part).or_default().push(pattern);
            }
        }
        let mut choices = Vec::new();
        for (part, patterns) in wanted {
            let values = self.values_fitting(part, &patterns);
            choices.push(Vec::from_iter(values.into_iter().map(|value| (part.clone(), value))));
        }
        choices.into_iter().multi_cartesian_product().take(MOST_TRIES + 1).collect()
    }

    fn try_each_method(&mut self, path: &str, values: &[(RequestPart, String)], rivals: Pair<&Table<'r, 'a>>) {
        for (index, method) in METHODS.into_iter().enumerate() {
            self.tries += 1;
            let values = values.iter().cloned().chain([(RequestPart::Method, method.into())]).collect();
            let sample = Sample { path: path.into(), values };
            let winners = rivals.map(|rivals| winner(rivals, &sample));
            let is_grpc = winners.iter().flatten().any(|matched| matched.route.kind() == "GRPCRoute");
            if winners.is_empty() || (is_grpc && method != "POST") {
                continue;
            }
            let key = winners.map(|winner| winner.map(Match::address));
            let class = self.classes.entry(key).or_insert_with(|| Class { winners, sample, methods: BTreeSet::new() });
            class.methods.insert(index);
        }
    }
}
