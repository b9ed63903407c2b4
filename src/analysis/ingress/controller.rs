//! Sorts a revision's Ingresses by the controller that serves them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use itertools::Itertools;
use serde_json::Value;

use super::annotations::{self, Ingress, PREFIX};
use super::inputs::{CLASS, DEFAULT_CERTIFICATE, IS_DEFAULT_CLASS, is_ingress, is_part_of_nginx, is_settings, label};
use super::server::{self, Server, Services};
use crate::model::k8s::reference::key_of;
use crate::model::k8s::{Manifest, Manifests, Object, field};

/// The name of the server for the hosts that no Ingress names.
pub const ANY_HOST: &str = "*";

pub struct Controller<'a> {
    pub is_nginx: bool,
    /// No IngressClass or chart says which controller it is.
    pub is_guessed: bool,
    pub settings: Option<&'a Manifest>,
    pub ingresses: Vec<Ingress<'a>>,
    /// By host name.
    pub servers: BTreeMap<String, Server<'a>>,
}

/// By the name of their class.
pub type Controllers<'a> = BTreeMap<&'a str, Controller<'a>>;

fn annotation<'a>(manifest: &'a Manifest, name: &str) -> &'a str {
    manifest.value["metadata"]["annotations"][name].text("")
}

pub fn named_class(ingress: &Manifest) -> Option<&str> {
    let names = [ingress.value.text("/spec/ingressClassName"), annotation(ingress, "kubernetes.io/ingress.class")];
    names.into_iter().find(|name| !name.is_empty())
}

/// The class of the Ingresses that name none: the default one, or else the only one in use.
fn default_class<'a>(all: &'a [Manifest], ingresses: &[&'a Manifest]) -> &'a str {
    let declared = all.iter().find_map(|it| {
        let is_class = annotation(it, "ingressclass.kubernetes.io/is-default-class") == "true";
        let of_chart = (annotation(it, IS_DEFAULT_CLASS) == "true").then(|| annotation(it, CLASS));
        of_chart.or(is_class.then_some(&it.id.name))
    });
    declared.or_else(|| ingresses.iter().filter_map(|it| named_class(it)).unique().exactly_one().ok()).unwrap_or("")
}

/// The ConfigMap of a class: by the chart's values, by the release that made both, or else the only one.
fn settings_of<'a>(class: &str, declared: Option<&Manifest>, all: &'a [Manifest]) -> Option<&'a Manifest> {
    let maps = || all.iter().filter(|it| is_settings(&it.value));
    let release = declared.map(|it| label(&it.value, "instance")).filter(|name| !name.is_empty());
    let only = || maps().exactly_one().ok().filter(|it| annotation(it, CLASS).is_empty());
    let of_chart = maps().find(|it| !class.is_empty() && annotation(it, CLASS) == class);
    of_chart.or_else(|| maps().find(|it| Some(label(&it.value, "instance")) == release)).or_else(only)
}

pub fn controllers(manifests: &Manifests) -> Controllers<'_> {
    let all = &manifests.ingresses;
    let services = all.iter().filter(|it| it.id.kind == "Service");
    let services: Services<'_> = services.map(|it| (key_of(&it.value), &it.value)).collect();
    // ingress-nginx takes the oldest first, and of two of one age the one whose name sorts last.
    let order =
        |it: &&Manifest| (it.created.is_none(), it.created, Reverse(format!("{}/{}", it.id.namespace, it.id.name)));
    let mut ingresses = all.iter().filter(|it| is_ingress(&it.value)).collect_vec();
    ingresses.sort_by_cached_key(order);
    let default = default_class(all, &ingresses);
    let by_class: HashMap<&str, Vec<&Manifest>> =
        ingresses.into_iter().into_group_map_by(|it| named_class(it).unwrap_or(default));
    by_class.into_iter().map(|(class, own)| (class, Controller::new(class, &own, all, &services))).collect()
}

impl<'a> Controller<'a> {
    fn new(class: &str, own: &[&'a Manifest], all: &'a [Manifest], services: &Services<'_>) -> Self {
        let declared = all.iter().find(|it| it.id.kind == "IngressClass" && it.id.name == class);
        let settings = settings_of(class, declared, all);
        let is_of_chart = settings.is_some_and(|it| !annotation(it, CLASS).is_empty());
        let has_annotations =
            || own.iter().flat_map(|it| annotations::all(it)).any(|(name, _)| name.starts_with(PREFIX));
        let is_nginx = match declared {
            Some(it) => it.value.text("/spec/controller").contains("ingress-nginx") || is_part_of_nginx(&it.value),
            None => class.contains("nginx") || has_annotations(),
        } || is_of_chart;
        let settings = settings.filter(|_| is_nginx);
        let config = settings.map_or(&Value::Null, |it| &it.value["data"]);
        let ingresses = own.iter().map(|&manifest| Ingress { manifest, config, is_nginx }).collect_vec();
        let servers = server::servers(&ingresses, services);
        Self { is_nginx, is_guessed: declared.is_none() && !is_of_chart, settings, ingresses, servers }
    }

    /// The server that takes a host name. A wildcard stands for one label.
    pub fn server(&self, host: &str) -> Option<&Server<'a>> {
        let wildcard = host.split_once('.').map(|(_, domain)| format!("*.{domain}"));
        [host].into_iter().chain(wildcard.as_deref()).chain([ANY_HOST]).find_map(|name| self.servers.get(name))
    }

    /// Whether HTTPS is meant to work for hosts that have no certificate of their own.
    pub fn has_default_certificate(&self) -> bool {
        self.settings.is_some_and(|it| !annotation(it, DEFAULT_CERTIFICATE).is_empty())
    }

    /// How a report marks a predicted answer.
    pub fn mark(&self) -> &'static str {
        if self.is_nginx { "(ingress-nginx, predicted)" } else { "(Ingress specification, predicted)" }
    }
}

/// Whether one of another controller's routes names a host.
pub fn is_routed_elsewhere(manifests: &Manifests, host: &str) -> bool {
    manifests.ingresses.iter().any(|it| field::texts(&it.value, "spec.hostnames[]").any(|name| name == host))
}
