//! The releases of Envoy Gateway and Gateway API that a repository installs.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::git;
use super::tree::File;
use crate::model::finding::Location;
use crate::model::k8s::{Object, Resource, field, is_crd};
use crate::model::stack::Channel;

pub const CONTROLLER_CHART: &str = "gateway-helm";
pub const CRDS_CHART: &str = "gateway-crds-helm";

/// A version, or a range of them, and the line that gives it.
#[derive(Clone, Debug, PartialEq)]
pub struct Pin {
    pub version: String,
    pub at: Location,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pins {
    pub envoy_gateway: Option<Pin>,
    /// Only the controller's CRDs gave that pin. Whatever installs the controller itself says more.
    is_of_crds: bool,
    pub gateway_api: Option<Pin>,
    pub channel: Option<(Channel, Location)>,
    /// A minor version. Only a live cluster has one.
    pub kubernetes: Option<Pin>,
}

impl Pins {
    /// Takes the pins of `other` that this lacks.
    pub fn absorb(&mut self, other: Self) {
        if other.envoy_gateway.is_some() && (self.envoy_gateway.is_none() || (self.is_of_crds && !other.is_of_crds)) {
            (self.envoy_gateway, self.is_of_crds) = (other.envoy_gateway, other.is_of_crds);
        }
        self.gateway_api = self.gateway_api.take().or(other.gateway_api);
        self.channel = self.channel.take().or(other.channel);
        self.kubernetes = self.kubernetes.take().or(other.kubernetes);
    }

    /// Takes the version from the address of one of upstream's manifests or folders. False for any other address.
    pub fn address(&mut self, url: &str, at: &Location) -> bool {
        static VERSION: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"[/=]v?(\d+\.\d+\.\d+(-rc\.\d+)?)\b").expect("it is valid"));
        let repository = format!("{}/", git::identity(url).replace(".git/", "/"));
        let is_from = |name: &str| {
            repository.split_once('/').is_some_and(|(host, path)| host.contains("github") && path.starts_with(name))
        };
        let pin = VERSION.captures(url).map(|found| Pin { version: found[1].into(), at: at.clone() });
        if is_from("kubernetes-sigs/gateway-api/") && !url.contains("/examples") {
            let channel = if url.contains("experimental") { Channel::Experimental } else { Channel::Standard };
            // Some take one experimental CRD on top of the standard ones.
            if self.channel.is_none() || channel == Channel::Experimental {
                self.channel = Some((channel, at.clone()));
            }
            self.absorb(Self { gateway_api: pin, ..Self::default() });
        } else if is_from("envoyproxy/gateway/") && (url.contains("/install.yaml") || url.contains("crds")) {
            self.absorb(Self { envoy_gateway: pin, is_of_crds: url.contains("crds"), ..Self::default() });
        } else {
            return false;
        }
        true
    }

    /// Takes the version from one of upstream's charts and its values, which are in order of precedence, lowest first.
    pub fn chart(&mut self, name: &str, version: Pin, values: &[Resource]) {
        let last = |pointer: &str| values.iter().rev().find(|values| !values.value.text(pointer).is_empty());
        if name == CRDS_CHART {
            if values.iter().any(|values| values.value["crds"]["gatewayAPI"]["enabled"] == true)
                && let Some(values) = last("/crds/gatewayAPI/channel")
                && let Ok(channel) = values.value.text("/crds/gatewayAPI/channel").parse()
            {
                self.channel.get_or_insert((channel, values.locate("crds.gatewayAPI.channel")));
            }
            return;
        }
        let image_pin = |field: &str| {
            let values = last(&format!("/{}", field.replace('.', "/")))?;
            let image = field::texts(&values.value, field).next()?;
            Some(Pin { version: tag(image)?.into(), at: values.locate(field) })
        };
        let image =
            image_pin("deployment.envoyGateway.image.tag").or_else(|| image_pin("global.images.envoyGateway.image"));
        (self.envoy_gateway, self.is_of_crds) = (image.or(Some(version)), false);
    }

    /// Takes the version from the controller's Deployment, or from one of Gateway API's CRDs.
    pub fn object(&mut self, resource: &Resource) {
        let value = &resource.value;
        if value.kind() == "Deployment" {
            let images = field::each(value, "spec.template.spec.containers[].image").into_iter();
            let mut images = images.filter_map(|(field, image)| Some((field, image.as_str()?)));
            // Envoy's pods run this image too, as their shutdown manager.
            let is_controller = value["spec"]["template"]["metadata"]["labels"]["control-plane"] == "envoy-gateway";
            let found = images.find(|(_, image)| is_controller && image.contains("envoyproxy/gateway:"));
            let pin =
                found.and_then(|(field, image)| Some(Pin { version: tag(image)?.into(), at: resource.locate(&field) }));
            self.absorb(Self { envoy_gateway: pin, ..Self::default() });
        } else if is_crd(value) && value.name() == "httproutes.gateway.networking.k8s.io" {
            let annotation = |name: &str| {
                value["metadata"]["annotations"]
                    .get(format!("gateway.networking.k8s.io/{name}"))
                    .and_then(Value::as_str)
            };
            let at = resource.locate("metadata.annotations.gateway.networking.k8s.io/bundle-version");
            self.bundle(annotation("bundle-version"), annotation("channel"), at);
        }
    }

    /// As `object`, for a file of CRDs, which is too large to parse for this.
    pub fn crds(&mut self, file: &File) {
        static BUNDLE: LazyLock<Regex> = LazyLock::new(|| {
            let pattern = r#"k8s\.io/bundle-version: "?(v[\w.-]+)"?\s+gateway\.networking\.k8s\.io/channel: "?(\w+)"#;
            Regex::new(pattern).expect("it is valid")
        });
        if let Some(found) = BUNDLE.captures(&file.text)
            && file.text.contains("name: httproutes.gateway")
        {
            self.bundle(Some(&found[1]), Some(&found[2]), file.at(found.get(0).map_or(0, |all| all.start())));
        }
    }

    fn bundle(&mut self, version: Option<&str>, channel: Option<&str>, at: Location) {
        let channel = channel.and_then(|channel| Some((channel.parse().ok()?, at.clone())));
        self.absorb(Self {
            gateway_api: version.map(|version| Pin { version: version.into(), at }),
            channel,
            ..Self::default()
        });
    }
}

/// An image's tag, if it is a version.
fn tag(image: &str) -> Option<&str> {
    image.split('@').next()?.rsplit(':').next().filter(|tag| super::range::version(tag).is_some())
}
