//! The clusters that `gatelab.yaml` describes. Each is either one that gatelab finds by itself, with settings of its
//! own, or another reading of the input, as with other values.

use std::collections::HashSet;
use std::path::PathBuf;

use super::rendered::{self, Gap};
use super::{Cluster, DEFAULTS, Options, Pins, hidden, read_as_found};
use crate::fetch::Fetcher;
use crate::model::error::{Error, Result};
use crate::model::finding::{Code, Finding, Severity};
use crate::model::k8s::Manifest;
use crate::model::paths::tidy;
use crate::model::yaml;

/// Renders the input, and returns at least one cluster. Dropping the future ends the programs that it runs, and
/// removes their files.
///
/// `api_versions` says what a cluster with these pins will serve, if that is not `Options::api_versions`.
pub async fn read(
    options: &Options,
    fetcher: &Fetcher,
    api_versions: impl Fn(&Pins) -> Option<Vec<String>>,
) -> Result<Vec<Cluster>> {
    // Each reading knows of all the clusters, so that it does not take another's values for unused ones.
    let read = async |own: &Options| {
        let own = Options { described: options.described.clone(), ..own.clone() };
        Box::pin(read_as_found(&own, fetcher, &api_versions)).await
    };
    if options.described.is_empty() {
        return read(options).await;
    }
    let has_own_paths = |own: &Options| own.paths != options.paths;
    let has_own_input = |own: &Options| {
        has_own_paths(own)
            || (&own.values, &own.sets, &own.string_sets) != (&options.values, &options.sets, &options.string_sets)
    };
    let has_own_settings = |own: &Options| {
        (&own.namespace, &own.variables, &own.excluded, &own.charts, &own.release)
            != (&options.namespace, &options.variables, &options.excluded, &options.charts, &options.release)
    };
    let mut found = match read(&Options { cluster: None, ..options.clone() }).await {
        Ok(clusters) => clusters,
        // A chart may not render at all without the values of a cluster.
        Err(_) if options.described.iter().all(|(_, own)| has_own_input(own)) => Vec::new(),
        Err(error) => return Err(error),
    };
    let is_divided = options.described.iter().all(|(_, own)| has_own_paths(own));
    let unlisted = if is_divided { std::mem::take(&mut found) } else { Vec::new() };

    let has_several = found.len() > 1;
    let mut clusters = Vec::new();
    let mut unknown = Vec::new();
    for (name, own) in &options.described {
        let as_found = found.iter().position(|cluster| cluster.name == *name).map(|index| found.remove(index));
        match as_found {
            _ if options.cluster.as_ref().is_some_and(|wanted| !wanted.starts_with(name)) || own.paths.is_empty() => {}
            _ if has_own_input(own) => {
                clusters.extend(named(name, read(&Options { cluster: None, ..own.clone() }).await?))
            }
            Some(_) if has_own_settings(own) => {
                clusters.extend(read(&Options { cluster: Some(name.clone()), ..own.clone() }).await?)
            }
            Some(cluster) => clusters.push(cluster),
            None if !has_own_settings(own)
                && let Some(index) = found.iter().position(|it| it.name == DEFAULTS) =>
            {
                clusters.extend(named(name, vec![found.remove(index)]));
            }
            None if !has_several => {
                clusters.extend(named(name, read(&Options { cluster: None, ..own.clone() }).await?))
            }
            None => unknown.push(name),
        }
    }
    // What has no name of its own is the input that the described clusters are readings of.
    let is_replaced = |cluster: &Cluster| !clusters.is_empty() && ["", DEFAULTS].contains(&cluster.name.as_str());
    found.retain(|cluster| !is_replaced(cluster));
    clusters.extend(found);

    if let Some(wanted) = &options.cluster {
        let names = options.described.iter().map(|(name, _)| name).chain(clusters.iter().map(|cluster| &cluster.name));
        let known = yaml::suggest(wanted, names.map(String::as_str));
        clusters.retain(|cluster| cluster.name == *wanted);
        if clusters.is_empty() {
            return Err(Error::input(format!("the input has no cluster or overlay called {wanted}; {known}")));
        }
    }
    if clusters.is_empty() {
        clusters.push(Cluster::default());
    }
    if options.cluster.is_none() {
        report_unlisted(&unlisted, &mut clusters);
    }
    for name in unknown {
        let message =
            format!("gatelab.yaml has the cluster {name}, and the input has none of that name, so it was ignored");
        let remedy = "correct the name, or give the cluster `manifests` or `values` of its own";
        clusters[0].manifests.findings.push(Finding::new(Code::Assumed, message, remedy).severity(Severity::Warning));
    }
    Ok(clusters)
}

/// The clusters of one reading under the name that `gatelab.yaml` gives it. If one has that name already, it is meant.
fn named(name: &str, mut clusters: Vec<Cluster>) -> Vec<Cluster> {
    if clusters.iter().any(|cluster| cluster.name == name) {
        clusters.retain(|cluster| cluster.name == name);
    }
    let is_alone = clusters.len() == 1;
    for cluster in &mut clusters {
        cluster.name = if is_alone { name.into() } else { format!("{name}/{}", cluster.name) };
    }
    clusters
}

/// Names the routes and policies of `whole`, the reading of all the input, whose files are in none of `clusters`.
fn report_unlisted(whole: &[Cluster], clusters: &mut [Cluster]) {
    let file = |object: &Manifest| tidy(object.locate("").file.as_ref());
    let mut seen: HashSet<PathBuf> = clusters.iter().flat_map(|it| &it.manifests.objects).map(file).collect();
    let mut gaps = Vec::new();
    for cluster in whole {
        for object in cluster.manifests.objects.iter().filter(|object| !seen.contains(&file(object))) {
            let at = object.locate("");
            let error = Error::input("not among the `manifests` of any cluster in gatelab.yaml")
                .help("add it to a cluster, or leave it out with `exclude`");
            let contents = hidden::in_object(&object.value, &at.file);
            gaps.push(Gap { is_source: false, ..Gap::new(&object.id, at, error).holding(contents) });
        }
        seen.extend(cluster.manifests.objects.iter().map(file));
    }
    let first = &mut clusters[0].manifests;
    let (unread, findings) = rendered::account(gaps, &mut first.unchecked);
    first.unread.routes += unread.routes;
    first.unread.policies.extend(unread.policies);
    first.findings.extend(findings);
}
