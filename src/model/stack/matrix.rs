//! Turns lists of versions into the cells of a matrix.

use indexmap::IndexSet;
use itertools::iproduct;
use serde::{Deserialize, Serialize};

use super::{Bundle, Catalog, Channel, Minor, NO_ENVOY_GATEWAY, Project, Stack, StackRequest, Version};
use crate::model::error::{Error, Result};

/// Stands for every value that upstream's table pairs with the rest of the cell.
const SUPPORTED: &str = "supported";
/// GitHub Actions runs no larger matrix, and one machine would need hours.
const MOST_CELLS: usize = 256;

/// An empty list means that key's usual default.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Axes {
    pub envoy_gateway: Vec<String>,
    pub gateway_api: Vec<String>,
    pub channel: Vec<Channel>,
    pub kubernetes: Vec<String>,
}

/// One value for some of the keys: an entry of `include` or `exclude`. A cell is one that has them all.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case", deny_unknown_fields)]
pub struct Choice {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub envoy_gateway: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gateway_api: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub channel: Option<Channel>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kubernetes: Option<String>,
}

/// An entry of a list, once `supported` has been spelled out.
#[derive(Default, PartialEq)]
struct Candidate {
    /// `None` is the key's default.
    name: Option<String>,
    only_if_supported: bool,
}

/// The combinations of `axes` that no entry of `exclude` matches, and then `include`, with no stack twice. Where
/// there is an `include` and no list at all, it is the whole matrix. `base` fills the keys that are left out.
pub fn cells(
    catalog: &Catalog,
    base: &StackRequest,
    axes: &Axes,
    include: &[Choice],
    exclude: &[Choice],
) -> Result<Vec<Choice>> {
    for entry in exclude {
        entry.check_as_exclusion(catalog)?;
    }
    let only_included = *axes == Axes::default() && !include.is_empty();
    let mut listed = if only_included { Vec::new() } else { axes.combine(catalog, base)? };
    listed.retain(|(_, stack)| !exclude.iter().any(|entry| entry.matches(stack)));
    let included = include.iter().map(|entry| entry.axes().combine(catalog, base));
    let mut cells = Vec::new();
    let mut stacks = Vec::new();
    for combinations in std::iter::once(Ok(listed)).chain(included) {
        for (cell, stack) in combinations? {
            if !stacks.contains(&stack) {
                cells.push(cell);
                stacks.push(stack);
            }
            if cells.len() > MOST_CELLS {
                return Err(too_large());
            }
        }
    }
    if cells.is_empty() {
        let help = "`exclude` or `supported` left none; `gatelab versions` shows what goes with what";
        return Err(Error::input("the matrix has no cell").help(help));
    }
    Ok(cells)
}

fn too_large() -> Error {
    Error::input(format!("the matrix has more than {MOST_CELLS} cells")).help("list fewer versions")
}

impl Choice {
    pub fn over(&self, base: &StackRequest) -> StackRequest {
        let Self { envoy_gateway, gateway_api, channel, kubernetes } = self.clone();
        StackRequest { envoy_gateway, gateway_api, channel, kubernetes, ..StackRequest::default() }.over(base)
    }

    /// Kubernetes stays a minor unless a patch was named, since which patch runs depends on the provider.
    fn completed(self, stack: &Stack) -> Self {
        Self {
            envoy_gateway: Some(stack.envoy_gateway_release()),
            gateway_api: Some(stack.gateway_api.to_string()),
            channel: Some(stack.channel),
            kubernetes: self.kubernetes.or(Some(stack.kubernetes.version.series().to_string())),
        }
    }

    fn axes(&self) -> Axes {
        Axes {
            envoy_gateway: self.envoy_gateway.iter().cloned().collect(),
            gateway_api: self.gateway_api.iter().cloned().collect(),
            channel: self.channel.into_iter().collect(),
            kubernetes: self.kubernetes.iter().cloned().collect(),
        }
    }

    /// A minor matches each of its patches, and a key that is left out matches anything.
    fn matches(&self, stack: &Stack) -> bool {
        let is = |text: &str, version: &Version| {
            text.parse::<Version>().as_ref() == Ok(version) || text.parse::<Minor>() == Ok(version.series())
        };
        let is_bundle = |text: &str| match stack.gateway_api.version() {
            Some(version) => is(text, version),
            None => text == stack.gateway_api.to_string(),
        };
        let is_controller = |text: &str| {
            if stack.lacks_envoy_gateway { text == NO_ENVOY_GATEWAY } else { is(text, &stack.envoy_gateway.version) }
        };
        self.envoy_gateway.as_deref().is_none_or(is_controller)
            && self.gateway_api.as_deref().is_none_or(is_bundle)
            && self.channel.is_none_or(|channel| channel == stack.channel)
            && self.kubernetes.as_deref().is_none_or(|text| is(text, &stack.kubernetes.version))
    }

    /// A mistyped entry would otherwise exclude nothing, or everything, with no warning.
    fn check_as_exclusion(&self, catalog: &Catalog) -> Result<()> {
        if *self == Self::default() {
            return Err(Error::input("an entry of the matrix's `exclude` is empty, and would exclude every cell"));
        }
        let bundle = self.gateway_api.as_ref().filter(|text| Bundle::unreleased(text).is_none());
        let named = [
            (Project::EnvoyGateway, self.envoy_gateway.as_ref().filter(|text| *text != NO_ENVOY_GATEWAY)),
            (Project::GatewayApi, bundle),
            (Project::Kubernetes, self.kubernetes.as_ref()),
        ];
        for (project, text) in named.into_iter().filter_map(|(project, text)| Some((project, text?))) {
            if text.parse::<Version>().is_err() && text.parse::<Minor>().is_err() {
                return Err(Error::input(format!("the matrix's `exclude` takes a version of {project}, not `{text}`")));
            }
            catalog.pick(project, text)?;
        }
        Ok(())
    }
}

impl Axes {
    pub fn are_all_listed(&self) -> bool {
        ![self.envoy_gateway.len(), self.gateway_api.len(), self.channel.len(), self.kubernetes.len()].contains(&0)
    }

    /// These lists, with the empty ones taken from `base`.
    pub fn over(self, base: Self) -> Self {
        fn either<T>(list: Vec<T>, base: Vec<T>) -> Vec<T> {
            if list.is_empty() { base } else { list }
        }
        Self {
            envoy_gateway: either(self.envoy_gateway, base.envoy_gateway),
            gateway_api: either(self.gateway_api, base.gateway_api),
            channel: either(self.channel, base.channel),
            kubernetes: either(self.kubernetes, base.kubernetes),
        }
    }

    /// Every combination, in the order listed.
    fn combine(&self, catalog: &Catalog, base: &StackRequest) -> Result<Vec<(Choice, Stack)>> {
        let controllers = candidates(catalog, Project::EnvoyGateway, &self.envoy_gateway, &base.envoy_gateway)?;
        let bundles = candidates(catalog, Project::GatewayApi, &self.gateway_api, &base.gateway_api)?;
        let clusters = candidates(catalog, Project::Kubernetes, &self.kubernetes, &base.kubernetes)?;
        let mut channels: IndexSet<Option<Channel>> = self.channel.iter().copied().map(Some).collect();
        if channels.is_empty() {
            channels.insert(None);
        }
        let mut cells = Vec::new();
        for (controller, bundle, &channel, cluster) in iproduct!(&controllers, &bundles, &channels, &clusters) {
            let [envoy_gateway, gateway_api, kubernetes] = [controller, bundle, cluster].map(|it| it.name.clone());
            let choice = Choice { envoy_gateway, gateway_api, channel, kubernetes };
            let stack = catalog.resolve(&choice.over(base))?;
            let fits = [
                (controller, stack.gateway_api_is_supported() && stack.kubernetes_is_supported()),
                (bundle, stack.gateway_api.version() == Some(&stack.envoy_gateway.gateway_api)),
                (cluster, stack.kubernetes_is_supported()),
            ];
            if fits.iter().all(|(candidate, fits)| *fits || !candidate.only_if_supported) {
                cells.push((choice.completed(&stack), stack));
            }
        }
        Ok(cells)
    }
}

fn candidates(catalog: &Catalog, project: Project, list: &[String], base: &Option<String>) -> Result<Vec<Candidate>> {
    if list.len() > MOST_CELLS {
        return Err(too_large());
    }
    let listed = if list.is_empty() { base.as_slice() } else { list };
    let mut candidates = Vec::new();
    for text in listed.iter().map(|text| text.trim()) {
        let newest = catalog.newest_patches(project).into_iter();
        let names: Vec<String> = match (text, project) {
            (SUPPORTED, Project::EnvoyGateway) => newest.map(String::from).collect(),
            // A controller was built for one patch of Gateway API, which need not be the newest.
            (SUPPORTED, Project::GatewayApi) => catalog.versions(project).into_iter().map(String::from).collect(),
            (SUPPORTED, Project::Kubernetes) => newest.map(|version| version.series().into()).collect(),
            (NO_ENVOY_GATEWAY, Project::EnvoyGateway) => vec![text.into()],
            (_, Project::GatewayApi) if Bundle::unreleased(text).is_some() => vec![text.into()],
            (_, Project::Kubernetes) if text.parse::<Minor>().is_ok() => {
                vec![catalog.pick(project, text)?.series().into()]
            }
            _ => vec![catalog.pick(project, text)?.into()],
        };
        for name in names {
            let candidate = Candidate { name: Some(name), only_if_supported: text == SUPPORTED };
            if !candidates.contains(&candidate) {
                candidates.push(candidate);
            }
        }
    }
    Ok(if candidates.is_empty() { vec![Candidate::default()] } else { candidates })
}
