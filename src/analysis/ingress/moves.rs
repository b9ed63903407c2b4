//! Decides, for each host of an Ingress, what is compared with what.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use itertools::Itertools;

use super::classes::Comparison;
use super::controller::{ANY_HOST, Controller, Controllers, controllers, is_routed_elsewhere};
use super::defaults::Default;
use super::entrances::{Entrance, Entrances};
use super::handler::{Gateway, Handler, Source, Taker};
use super::inputs::content;
use super::server::Server;
use super::trials::Trials;
use crate::analysis::case::Case;
use crate::analysis::routing::matches::Sample;
use crate::analysis::routing::names_under;
use crate::model::k8s::reference::key_of;
use crate::model::k8s::{Manifest, Manifests, ObjectKey};
use crate::model::pair::{Pair, Side};

/// All that a change does to the hosts of Ingresses.
pub struct Moves<'a> {
    pub(super) manifests: Pair<&'a Manifests>,
    pub(super) controllers: Pair<Controllers<'a>>,
    pub(super) trials: Trials<'a>,
    /// The Ingresses whose requests were compared with those of routes.
    pub(super) moved: Vec<&'a Manifest>,
    /// The Ingresses that may have become routes which gatelab cannot see.
    pub(super) out_of_sight: HashSet<ObjectKey>,
    /// The host names that an Ingress serves in each revision, where the other has routes for them.
    hosts: Pair<HashSet<String>>,
}

/// Whether two servers are made of the same Ingresses and settings.
fn is_same(servers: Pair<&Server<'_>>) -> bool {
    let contents = servers
        .map(|it| it.ingresses.iter().map(|it| (&it.manifest.id, content(it.manifest), it.config)).collect_vec());
    !contents.differs()
}

/// One host of one Ingress class.
struct Host<'r, 'a> {
    pattern: &'r str,
    name: String,
    servers: Pair<Option<(&'r Controller<'a>, &'r Server<'a>)>>,
    entrances: Pair<Vec<Entrance<'r>>>,
}

impl<'r, 'a> Host<'r, 'a> {
    fn handler(&self, side: Side) -> Handler<'r, 'a> {
        self.servers[side].map_or(Handler::Nothing, |(controller, server)| Handler::Ingress(controller, server))
    }

    /// Whether an Ingress is meant to be reached over HTTP, and over HTTPS.
    fn schemes(&self) -> [bool; 2] {
        let has_https = |(controller, server): &(&Controller<'_>, &Server<'_>)| {
            server.has_certificate
                || controller.has_default_certificate()
                || server.locations.iter().any(|it| server.redirects_to_https(it))
        };
        let https = self.servers.iter().flatten().any(has_https);
        // The specification does not say what becomes of plain HTTP for a host that has a certificate.
        [!https || self.servers.iter().flatten().any(|(controller, _)| controller.is_nginx), https]
    }
}

/// The parts of `Moves` that grow while its hosts are gone through.
struct Search<'r, 'a> {
    manifests: Pair<&'a Manifests>,
    /// The later revision's Ingresses.
    remaining: HashSet<ObjectKey>,
    trials: Trials<'a>,
    moved: Vec<&'a Manifest>,
    out_of_sight: HashSet<ObjectKey>,
    hosts: Pair<HashSet<String>>,
    /// The proxies that take over hosts, each with a server that had one.
    heirs: BTreeMap<ObjectKey, (&'r Controller<'a>, &'r Server<'a>)>,
}

impl<'a> Moves<'a> {
    pub fn find(manifests: Pair<&'a Manifests>, revisions: Pair<Entrances<'_>>) -> Self {
        let controllers = manifests.map(controllers);
        let remaining = manifests.after.ingresses.iter().map(|it| key_of(&it.value)).collect();
        let mut search = Search {
            manifests,
            remaining,
            trials: Trials::default(),
            moved: Vec::new(),
            out_of_sight: HashSet::new(),
            hosts: Pair::default(),
            heirs: BTreeMap::new(),
        };
        let hosts = controllers
            .iter()
            .flatten()
            .flat_map(|(class, it)| it.servers.keys().map(move |host| (host.as_str(), *class)));
        for (pattern, class) in hosts.collect::<BTreeSet<_>>() {
            let name = names_under(pattern).swap_remove(0);
            let entrances = Pair::from_fn(|side| revisions[side].serving(&name, class));
            if let Some(servers) = servers_of(controllers.as_ref(), class, pattern, &name) {
                search.add_host(&Host { pattern, name, servers, entrances });
            }
        }
        search.add_other_hosts(revisions.as_ref());
        let Search { trials, moved, out_of_sight, hosts, .. } = search;
        Self { manifests, controllers, trials, moved, out_of_sight, hosts }
    }

    /// For a change that edits neither an Ingress nor a route.
    pub fn none(manifests: Pair<&'a Manifests>) -> Self {
        let (trials, moved, out_of_sight) = (Trials::default(), Vec::new(), HashSet::new());
        Self { manifests, controllers: Pair::default(), trials, moved, out_of_sight, hosts: Pair::default() }
    }

    /// The requests that one revision has to be sent.
    pub fn cases(&self, side: Side) -> impl Iterator<Item = &Case> {
        self.trials.list.iter().filter_map(move |trial| match &trial.sources[side] {
            Source::Sent(case, _) => Some(&**case),
            Source::Known(_) => None,
        })
    }

    pub fn needs_a_sandbox(&self) -> bool {
        Side::BOTH.into_iter().any(|side| self.cases(side).next().is_some())
    }

    pub fn requests(&self) -> usize {
        self.trials.list.len()
    }

    /// Whether an Ingress answers for a host in one revision, so that it is no news there that no route does.
    pub fn answers_for(&self, side: Side, host: &str) -> bool {
        self.hosts[side].contains(host)
    }
}

/// A host's server in each revision. One that has gone to another class is compared under its earlier class only.
fn servers_of<'r, 'a>(
    controllers: Pair<&'r Controllers<'a>>,
    class: &str,
    pattern: &str,
    name: &str,
) -> Option<Pair<Option<(&'r Controller<'a>, &'r Server<'a>)>>> {
    let own =
        |side: Side, class: &str| controllers[side].get(class).and_then(|it| Some((it, it.servers.get(pattern)?)));
    let in_another_class = |side: Side| {
        let mut classes = controllers[side].keys().filter(|other| own(side.other(), other).is_none());
        classes.find_map(|other| own(side, other))
    };
    let by_fallback = |side: Side| controllers[side].get(class).and_then(|it| Some((it, it.server(name)?)));
    if own(Side::Before, class).is_none() && in_another_class(Side::Before).is_some() {
        return None;
    }
    let after = own(Side::After, class).or_else(|| in_another_class(Side::After));
    Some(Pair::new(
        own(Side::Before, class).or_else(|| by_fallback(Side::Before)),
        after.or_else(|| by_fallback(Side::After)),
    ))
}

impl<'r, 'a> Search<'r, 'a> {
    /// Whether a class's Ingress is one that the change removes.
    fn is_removed(remaining: &HashSet<ObjectKey>, taker: &Taker<'_, '_>) -> bool {
        taker.location().is_some_and(|it| !remaining.contains(&key_of(&it.ingress.manifest.value)))
    }

    fn add_host(&mut self, host: &Host<'r, 'a>) {
        let is_routed = host.entrances.as_ref().map(|it| !it.is_empty());
        let is_own = |side: Side| {
            host.servers[side].is_some_and(|(controller, _)| controller.servers.contains_key(host.pattern))
        };
        let stays = is_own(Side::After);
        let remaining = std::mem::take(&mut self.remaining);
        let is_removed = |takers: Pair<&Taker<'_, '_>>| Self::is_removed(&remaining, takers.before);

        if is_own(Side::Before) && is_routed.after {
            // While an Ingress serves the host, only what a new route takes over is compared.
            let is_new = !is_routed.before;
            let includes = |_: &Sample, takers: Pair<&Taker<'_, '_>>| {
                !stays || (takers.after.rule().is_some() && (is_new || is_removed(takers)))
            };
            let has_lost_one = host
                .servers
                .before
                .iter()
                .flat_map(|(_, it)| &it.ingresses)
                .any(|it| !remaining.contains(&key_of(&it.manifest.value)));
            if !stays || is_new || has_lost_one {
                self.add_move(host, Side::Before, &includes);
            }
        } else if stays && is_routed.before && !is_routed.after {
            self.add_move(host, Side::After, &|_, _| true);
        }
        let is_edited = host.servers.both().is_none_or(|both| !is_same(both.map(|(_, server)| server)));
        let has_moved = (!stays && is_routed.after) || (!is_own(Side::Before) && is_routed.before && !is_routed.after);
        if is_edited && !has_moved {
            if !stays && self.may_be_out_of_sight(host.pattern) {
                let ingresses = host.servers.before.iter().flat_map(|(_, it)| &it.ingresses);
                self.out_of_sight.extend(ingresses.map(|it| key_of(&it.manifest.value)));
            } else {
                self.add_edit(host, &|takers| is_removed(takers));
            }
        }
        self.remaining = remaining;
    }

    fn may_be_out_of_sight(&self, host: &str) -> bool {
        let Pair { before, after } = self.manifests.map(|it| &it.unread);
        let has_variable = host.contains('$');
        has_variable
            || after.routes > before.routes
            || after.sources > before.sources
            || is_routed_elsewhere(self.manifests.after, host)
    }

    /// Compares two revisions of a host's Ingresses, but for the paths that routes take over.
    fn add_edit(&mut self, host: &Host<'r, 'a>, is_removed: &dyn Fn(Pair<&Taker<'_, '_>>) -> bool) {
        let is_taken_over = |sample: &Sample| {
            let mut listeners = host.entrances.after.iter().flat_map(|it| it.listeners());
            listeners
                .any(|it| Handler::Gateway(it).taker(&host.name, sample).rule().is_some_and(|it| it.has_backends()))
        };
        let includes = |sample: &Sample, takers: Pair<&Taker<'_, '_>>| !(is_removed(takers) && is_taken_over(sample));
        let handlers = Pair::from_fn(|side| host.handler(side));
        for (tls, _) in [false, true].into_iter().zip(host.schemes()).rev().filter(|(_, is_served)| *is_served) {
            self.trials.add(&Comparison {
                host: &host.name,
                tls,
                handlers,
                is_a_move: false,
                default: None,
                includes: &includes,
            });
        }
    }

    /// Compares the Ingresses that a host has on one `side` with the routes that it has on the other.
    fn add_move(&mut self, host: &Host<'r, 'a>, side: Side, includes: &dyn Fn(&Sample, Pair<&Taker<'_, '_>>) -> bool) {
        let Some((controller, server)) = host.servers[side] else { return };
        self.hosts[side].insert(host.name.clone());
        if side == Side::Before {
            self.moved.extend(server.ingresses.iter().map(|it| it.manifest));
        }
        let schemes = host.schemes();
        for entrance in &host.entrances[side.other()] {
            let has_routes = |it: &Gateway<'_>| it.has_routes_for(&host.name);
            let mut ways = vec![(true, entrance.https), (false, entrance.http)];
            ways.retain(|(tls, listener)| {
                schemes[usize::from(*tls)] || (*tls && listener.as_ref().is_some_and(has_routes))
            });
            // A stand-in's listeners are made up, so its routes are compared with what the Ingress really serves.
            let routed = entrance.listeners().rfind(has_routes);
            if let Some(stand_in) = routed.filter(|it| it.is_stand_in()) {
                ways = vec![(schemes[1], Some(stand_in))];
            } else if side == Side::Before && controller.is_nginx {
                self.heirs.entry(entrance.proxy.clone()).or_insert((controller, server));
            }
            for (tls, listener) in ways {
                let mut handlers = Pair::from_fn(|_| listener.map_or(Handler::Nothing, Handler::Gateway));
                handlers[side] = host.handler(side);
                self.trials.add(&Comparison {
                    host: &host.name,
                    tls,
                    handlers,
                    is_a_move: true,
                    default: None,
                    includes,
                });
            }
        }
    }

    /// Asks each Gateway that takes over a host for one that no Ingress names, unless it had routes for that before.
    fn add_other_hosts(&mut self, revisions: Pair<&Entrances<'r>>) {
        let host = names_under(ANY_HOST).swap_remove(0);
        for (key, (controller, server)) in std::mem::take(&mut self.heirs) {
            let has_routes = |it: &Gateway<'_>| it.has_routes_for(&host);
            let listeners = revisions.map(|it| it.of_proxy(&key, &host).http.filter(has_routes));
            let (None, Some(listener), None) = (listeners.before, listeners.after, controller.servers.get(ANY_HOST))
            else {
                continue;
            };
            let empty = server.without_paths();
            let handlers = Pair::new(Handler::Ingress(controller, &empty), Handler::Gateway(listener));
            let includes = |_: &Sample, takers: Pair<&Taker<'_, '_>>| {
                takers.after.rule().is_some_and(|it| it.redirects_to_https())
            };
            let known = self.trials.list.len();
            self.trials.add(&Comparison {
                host: &host,
                tls: false,
                handlers,
                is_a_move: true,
                default: Some(Default::OtherHosts),
                includes: &includes,
            });
            if self.trials.list.len() > known {
                self.hosts.before.insert(host.clone());
            }
        }
    }
}
