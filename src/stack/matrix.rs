//! Turns lists of versions into the cells of a matrix.

use serde::{Deserialize, Serialize};

use super::{Bundle, Catalog, Channel, Minor, Project, Request, Stack, Version};
use crate::error::{Error, Result};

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

/// One value for some of the keys: an entry of `include` or `exclude`, or of a plan.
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

impl Choice {
    /// Names a stack exactly, so that it means the same under a later catalog.
    pub fn exactly(stack: &Stack) -> Self {
        Self {
            envoy_gateway: Some(stack.envoy_gateway.version.to_string()),
            gateway_api: Some(stack.gateway_api.to_string()),
            channel: Some(stack.channel),
            kubernetes: Some(stack.kubernetes.version.to_string()),
        }
    }

    pub fn over(&self, base: &Request) -> Request {
        let Self { envoy_gateway, gateway_api, channel, kubernetes } = self.clone();
        Request { envoy_gateway, gateway_api, channel, kubernetes, ..Request::default() }.over(base)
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
            text.parse::<Version>().is_ok_and(|exact| exact == *version)
                || text.parse::<Minor>() == Ok(version.series())
        };
        let is_bundle = |text: &str| match stack.gateway_api.version() {
            Some(version) => is(text, version),
            None => text == stack.gateway_api.to_string(),
        };
        self.envoy_gateway.as_deref().is_none_or(|text| is(text, &stack.envoy_gateway.version))
            && self.gateway_api.as_deref().is_none_or(is_bundle)
            && self.channel.is_none_or(|channel| channel == stack.channel)
            && self.kubernetes.as_deref().is_none_or(|text| is(text, &stack.kubernetes.version))
    }

    /// A mistyped entry would otherwise exclude nothing, or everything, without a word.
    fn check_as_exclusion(&self, catalog: &Catalog) -> Result<()> {
        if *self == Self::default() {
            return Err(Error::input("an entry of the matrix's `exclude` is empty, and would exclude every cell"));
        }
        let bundle = self.gateway_api.as_ref().filter(|text| Bundle::unreleased(text).is_none());
        let named = [
            (Project::EnvoyGateway, self.envoy_gateway.as_ref()),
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

    /// Every combination, in the order listed. `base` fills the keys that have no list.
    fn combine(&self, catalog: &Catalog, base: &Request) -> Result<Vec<Stack>> {
        let controllers = values(catalog, Project::EnvoyGateway, &self.envoy_gateway, &base.envoy_gateway)?;
        let bundles = values(catalog, Project::GatewayApi, &self.gateway_api, &base.gateway_api)?;
        let clusters = values(catalog, Project::Kubernetes, &self.kubernetes, &base.kubernetes)?;
        let mut channels: Vec<Option<Channel>> = self.channel.iter().copied().map(Some).collect();
        channels.resize(channels.len().max(1), None);
        let mut stacks = Vec::new();
        for controller in &controllers {
            for bundle in &bundles {
                for (&channel, cluster) in channels.iter().flat_map(|it| clusters.iter().map(move |to| (it, to))) {
                    let [envoy_gateway, gateway_api, kubernetes] = [controller, bundle, cluster].map(Value::name);
                    let stack =
                        catalog.resolve(&Choice { envoy_gateway, gateway_api, channel, kubernetes }.over(base))?;
                    let (bundle_fits, cluster_fits) =
                        (stack.gateway_api_is_supported(), stack.kubernetes_is_supported());
                    if controller.allows(bundle_fits && cluster_fits)
                        && bundle.allows(stack.gateway_api.version() == Some(&stack.envoy_gateway.gateway_api))
                        && cluster.allows(cluster_fits)
                    {
                        stacks.push(stack);
                    }
                }
            }
        }
        Ok(stacks)
    }
}

#[derive(PartialEq)]
enum Value {
    Default,
    Named(String),
    /// A candidate for `supported`.
    IfSupported(Version),
}

impl Value {
    fn name(&self) -> Option<String> {
        match self {
            Self::Default => None,
            Self::Named(name) => Some(name.clone()),
            Self::IfSupported(version) => Some(version.to_string()),
        }
    }

    fn allows(&self, supported: bool) -> bool {
        supported || !matches!(self, Self::IfSupported(_))
    }
}

fn values(catalog: &Catalog, project: Project, list: &[String], base: &Option<String>) -> Result<Vec<Value>> {
    if list.len() > MOST_CELLS {
        return Err(Error::input(format!("the matrix lists more than {MOST_CELLS} versions of {project}")));
    }
    let listed = if list.is_empty() { base.as_slice() } else { list };
    let mut values = Vec::new();
    for text in listed.iter().map(|text| text.trim()) {
        let expanded = match (text, project) {
            // A controller was built for one patch of Gateway API, which need not be the newest.
            (SUPPORTED, Project::GatewayApi) => catalog.versions(project).into_iter().map(Value::IfSupported).collect(),
            (SUPPORTED, _) => catalog.newest_patches(project).into_iter().map(Value::IfSupported).collect(),
            (_, Project::GatewayApi) if Bundle::unreleased(text).is_some() => vec![Value::Named(text.into())],
            _ => vec![Value::Named(catalog.pick(project, text)?.to_string())],
        };
        for value in expanded {
            if !values.contains(&value) {
                values.push(value);
            }
        }
    }
    Ok(if values.is_empty() { vec![Value::Default] } else { values })
}

/// The combinations of `axes` that no entry of `exclude` matches, and then `include`, with no cell twice. Where
/// there is an `include` and no list at all, it is the whole matrix.
pub fn cells(
    catalog: &Catalog,
    base: &Request,
    axes: &Axes,
    include: &[Choice],
    exclude: &[Choice],
) -> Result<Vec<Choice>> {
    exclude.iter().try_for_each(|entry| entry.check_as_exclusion(catalog))?;
    let only_included = *axes == Axes::default() && !include.is_empty();
    let mut stacks = if only_included { Vec::new() } else { axes.combine(catalog, base)? };
    stacks.retain(|stack| !exclude.iter().any(|entry| entry.matches(stack)));
    for entry in include {
        stacks.extend(entry.axes().combine(catalog, base)?);
    }
    let mut cells: Vec<Choice> = Vec::new();
    for cell in stacks.iter().map(Choice::exactly) {
        if !cells.contains(&cell) {
            cells.push(cell);
        }
        if cells.len() > MOST_CELLS {
            return Err(
                Error::input(format!("the matrix has more than {MOST_CELLS} cells")).help("list fewer versions")
            );
        }
    }
    if cells.is_empty() {
        let help = "`exclude` or `supported` left none; `gatelab versions` shows what goes with what";
        return Err(Error::input("the matrix has no cell").help(help));
    }
    Ok(cells)
}
