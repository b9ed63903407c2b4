//! What `serve` shows: its lines on the terminal, its page, and the login provider's page.

use askama::Template;
use console::Style;
use itertools::Itertools;

use super::document::Tone;
use super::map::{self, Map};
use super::source::tidy;
use super::text::{Text, count};
use super::{Screen, cards};
use crate::model::error::{Context, Result};
use crate::model::finding::Finding;
use crate::model::outcome::{Access, Overview, Site, Trace};
use crate::model::{inert, secrets};

/// How many addresses the terminal lists. The page has them all.
const MOST_SITES: usize = 20;

pub const SCRIPT: &str = concat!(include_str!("../../templates/map.js"), include_str!("../../templates/serve.js"));

pub fn sites(sites: &[Site]) -> String {
    let shown = &sites[..sites.len().min(MOST_SITES)];
    let width = |cell: fn(&Site) -> &String| shown.iter().map(|site| cell(site).len()).max().unwrap_or_default();
    let [first, second] = [width(|site| &site.url), width(|site| &site.backends)];
    let line = |Site { url, backends, policies, .. }: &Site| format!("{url:first$}  {backends:second$}  {policies}");
    let mut lines: Vec<String> = shown.iter().map(|site| line(site).trim_end().into()).collect();
    if sites.len() > shown.len() {
        lines.push(format!("... and {} more on the page", sites.len() - shown.len()));
    }
    lines.join("\n")
}

/// A finding in one line, and its remedy in another.
pub fn finding(finding: &Finding) -> String {
    let place = cards::place(finding).map(|place| format!("{place}: ")).unwrap_or_default();
    let remedy = if finding.remedy.is_empty() { String::new() } else { format!("\n  remedy: {}", finding.remedy) };
    format!("{} {}: {place}{}{remedy}", finding.severity, cards::finding_title(finding), finding.message)
}

impl Trace {
    fn tone(&self) -> Tone {
        match self.status.bytes().next() {
            Some(b'2') => Tone::Good,
            Some(b'4') => Tone::Caution,
            Some(b'5') => Tone::Bad,
            _ => Tone::Neutral,
        }
    }

    /// The file and the line of its rule.
    fn place(&self) -> Option<String> {
        let rule = self.rule.as_ref()?;
        Some(format!("{}:{}", tidy(rule.file.as_ref()?), rule.line?))
    }
}

pub fn request(trace: &Trace, screen: Screen) -> String {
    let status = screen.toned(&format!("{:3}", trace.status), trace.tone());
    let arrow = if trace.reached_backend { " -> " } else { "  " };
    let request = Text::line(format!("{} {}{arrow}{}", trace.method, trace.target, trace.outcome));
    let asides = [trace.user.clone(), trace.place(), Some(format!("{} ms", trace.milliseconds))];
    let asides = Text::line(asides.into_iter().flatten().join("  "));
    let dim = |text: &str| screen.styled(text, Style::new().dim());
    format!("{} {status} {request}  {}\n", dim(&trace.time), dim(&asides))
}

#[derive(Template)]
#[template(path = "serve.html")]
struct Page<'a> {
    revision: usize,
    sites: &'a [Site],
    maps: Vec<Map<'a>>,
    problems: &'a [String],
}

#[derive(Template)]
#[template(path = "requests.html")]
struct Requests<'a> {
    traces: &'a [&'a Trace],
}

#[derive(Template)]
#[template(path = "login.html")]
struct Login<'a> {
    issuer: &'a str,
    site: &'a str,
    /// Each name, with its claims in words.
    users: &'a [(&'a str, String)],
}

fn draw(page: &impl Template) -> Result<String> {
    Ok(inert::markup(&page.render().or_environment("cannot draw the page")?))
}

/// `problems` are those of the last save.
pub fn page(revision: usize, overview: &Overview, problems: &[String]) -> Result<String> {
    let mask = |text: &String| secrets::mask(text);
    let site = |site: &Site| Site {
        url: mask(&site.url),
        backends: mask(&site.backends),
        policies: mask(&site.policies),
        ..*site
    };
    let sites: Vec<Site> = overview.sites.iter().map(site).collect();
    let entries = super::masked::tree(&overview.map)?;
    let hosts = map::by_host(&entries);
    let summary = format!("{}, {}", count(hosts.len(), "host"), count(entries.len(), "rule"));
    let maps = vec![Map { title: Text::line("Map"), summary, has_changes: false, hosts }];
    draw(&Page { revision, sites: &sites, maps, problems: &Vec::from_iter(problems.iter().map(mask)) })
}

pub fn requests(traces: &[&Trace]) -> Result<String> {
    draw(&Requests { traces })
}

/// `site` is the host that the user is logging in to.
pub fn login(issuer: &str, site: &str, users: &[(&str, String)]) -> Result<String> {
    draw(&Login { issuer, site, users })
}
