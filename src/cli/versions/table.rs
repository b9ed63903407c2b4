//! The catalog as tables, with a note on each release.

use comfy_table::{Table, presets};

use crate::model::error::Result;
use crate::model::stack::{Bundle, COMPATIBILITY_TABLE, Catalog, Channel, Project, StackRequest, Version};

/// Every release with what goes with it, newest first. `added` is the user's overlay.
pub fn draw(catalog: &Catalog, added: &Catalog) -> Result<String> {
    let default = catalog.resolve(&StackRequest::default())?;
    let notes = |project: Project, version: &Version, is_default: bool| {
        let mut notes = Vec::new();
        if is_default {
            notes.push("default".to_string());
        }
        if project == Project::EnvoyGateway && catalog.envoy_gateway.releases[version].not_run {
            notes.push("not run".into());
        }
        if added.versions(project).contains(version) {
            notes.push("added by you".into());
        }
        notes.extend(inheritance(catalog, project, version));
        notes.join("; ")
    };

    let mut controllers = table(["Envoy Gateway", "Gateway API", "Kubernetes", "Envoy", "End of life", ""]);
    for version in catalog.envoy_gateway.releases.keys().rev() {
        let release = catalog.envoy_gateway(version)?;
        let end = catalog.envoy_gateway.minors.get(&version.series()).and_then(|minor| minor.end_of_life);
        controllers.add_row([
            version.to_string(),
            release.gateway_api.to_string(),
            format!("{} to {}", release.oldest_kubernetes, release.newest_kubernetes),
            release.envoy.to_string(),
            end.map_or("unknown".into(), |date| date.to_string()),
            notes(Project::EnvoyGateway, version, *version == default.envoy_gateway.version),
        ]);
    }

    let mut bundles = table(["Gateway API", "Standard needs", "Experimental needs", ""]);
    for version in catalog.gateway_api.releases.keys().rev() {
        let [standard, experimental] = [Channel::Standard, Channel::Experimental].map(|channel| {
            let oldest = catalog.gateway_api(Bundle::Release(version.clone()), channel).oldest_kubernetes;
            oldest.map_or("unknown".into(), |minor| format!("Kubernetes {minor}"))
        });
        let is_default = default.gateway_api.version() == Some(version);
        bundles.add_row([version.to_string(), standard, experimental, notes(Project::GatewayApi, version, is_default)]);
    }

    let mut clusters = table(["Kubernetes", "On kind", "On local", ""]);
    for (version, release) in catalog.kubernetes.iter().rev() {
        clusters.add_row([
            version.to_string(),
            format!("kind {} or later", release.oldest_kind),
            release.envtest.to_string(),
            notes(Project::Kubernetes, version, *version == default.kubernetes.version),
        ]);
    }
    Ok(format!(
        "{}\n\n{}\n\n{}\n\nOther pairs run too, with a note. Upstream's table: {COMPATIBILITY_TABLE}\n\
         For a release that is not listed: gatelab versions add envoy-gateway|gateway-api|kubernetes VERSION\n",
        controllers.trim_fmt(),
        bundles.trim_fmt(),
        clusters.trim_fmt()
    ))
}

/// A line for each release in `new`, which `catalog` already holds.
pub fn announce(catalog: &Catalog, new: &Catalog) -> String {
    let mut text = String::new();
    for project in [Project::GatewayApi, Project::EnvoyGateway, Project::Kubernetes] {
        for version in new.versions(project) {
            let inherited = inheritance(catalog, project, &version).map(|note| format!(" ({note})"));
            text += &format!("added {project} {version}{}\n", inherited.unwrap_or_default());
        }
    }
    text
}

/// Says which facts about a release were copied from another release.
fn inheritance(catalog: &Catalog, project: Project, version: &Version) -> Option<String> {
    match project {
        Project::EnvoyGateway => {
            let release = catalog.envoy_gateway(version).ok()?;
            let mut notes = Vec::new();
            if let Some(minor) = release.inherited {
                notes.push(format!("Kubernetes range and watched kinds inherited from {minor}"));
            }
            if !release.envoy_is_certain {
                notes.push("Envoy inherited from another release".into());
            }
            if notes.is_empty() { None } else { Some(notes.join("; ")) }
        }
        Project::GatewayApi => {
            let (minor, _) = catalog.gateway_api.minors.range(..=version.series()).next_back()?;
            (*minor != version.series()).then(|| format!("oldest Kubernetes inherited from {minor}"))
        }
        Project::Kubernetes => {
            let other = catalog.kubernetes[version].inherited_from.as_ref()?;
            Some(format!("kind's release inherited from {other}"))
        }
    }
}

fn table<const N: usize>(header: [&str; N]) -> Table {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table.add_row(header);
    for column in table.column_iter_mut() {
        column.set_padding((0, 3));
    }
    table
}
