//! Finds the objects of Flux and Argo CD that nothing else deploys, which someone applied by hand.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;

use super::inputs::{Input, Kind};
use super::{Covered, Root, label};
use crate::model::paths::tidy;
use crate::source::deployment::applies_folders;
use crate::source::tree::File;
use crate::source::{Renderer, kustomize};

/// Whether a file may hold an object that has Flux or Argo CD apply folders.
pub fn may_deploy(file: &File) -> bool {
    static KIND: LazyLock<Regex> = LazyLock::new(|| {
        let versions = r#"apiVersion"?: *["']?(kustomize\.toolkit\.fluxcd|fluxcd\.controlplane|argoproj)\.io/v"#;
        Regex::new(versions).expect("it is valid")
    });
    if kustomize::is_kustomization(&file.path) && file.text.contains("name: argocd-apps") {
        return true;
    }
    if !KIND.is_match(&file.text) {
        return false;
    }
    match file.objects(&file.at(0)) {
        Ok(objects) => objects.iter().any(|object| applies_folders(&object.value)),
        Err(_) => file.text.contains("kind: Application") || file.text.contains("kind: Kustomization"),
    }
}

/// The `path` fields of a file, found without parsing it, since it may be a template.
pub fn paths_in(file: &File) -> impl Iterator<Item = &str> {
    static PATH: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"(?-u:\b)path"?: *["']?([A-Za-z0-9_./-]+)"#).expect("it is valid"));
    PATH.captures_iter(&file.text)
        .filter_map(|found| Some(found.get(1)?.as_str()))
        .filter(|path| !path.trim_matches(['.', '/']).is_empty())
}

impl Renderer<'_> {
    /// Renders the inputs that deploy others and that no other deploys. Also returns every candidate for that role.
    pub(super) async fn entry_points<'i>(&self, inputs: &'i [Input]) -> (Vec<Root>, Vec<&'i Input>) {
        let candidates = self.entry_candidates(inputs);
        let mut covered = Covered::default();
        // By the path of their inputs, each with its place in the order.
        let mut roots: BTreeMap<&Path, (usize, &Input, Root)> = BTreeMap::new();
        for (place, &input) in candidates.iter().enumerate() {
            if covered.accounts_for(input) {
                continue;
            }
            // Flux is pointed at a folder, and Argo CD at an object.
            let is_flux = input.kind == Kind::File && !input.is_named && input.files[0].text.contains("fluxcd.");
            let is_beside = |other: &&Input| {
                other.kind == Kind::File && other.folder() == input.folder() && other.path != input.path
            };
            let beside = if is_flux { inputs.iter().filter(is_beside).collect() } else { Vec::new() };
            let mut root = self.root(input, &beside).await;
            if is_flux {
                root.path = input.folder().into();
            }
            let own = Covered::by([&root]);
            for start in own.paths() {
                let below = roots.range(start..).take_while(|(path, _)| path.starts_with(start));
                let deployed: Vec<&Path> =
                    below.filter(|(_, it)| own.accounts_for(it.1)).map(|(path, _)| *path).collect();
                for path in deployed {
                    roots.remove(path);
                }
            }
            covered.add(&root);
            roots.insert(&input.path, (place, input, root));
        }
        let in_order = roots.into_values().sorted_by_key(|(place, ..)| *place);
        let mut roots: Vec<(&Input, Root)> = in_order.map(|(_, input, root)| (input, root)).collect();
        drop_switched_off(&mut roots);
        (roots.into_iter().map(|(_, root)| root).collect(), candidates)
    }

    /// The inputs that may be entry points, the likeliest first.
    fn entry_candidates<'i>(&self, inputs: &'i [Input]) -> Vec<&'i Input> {
        let mut candidates: Vec<&Input> =
            inputs.iter().filter(|input| input.files.iter().any(|file| may_deploy(file))).collect();
        candidates.retain(|input| input.kind != Kind::Unused || !kustomize::is_kustomization(&input.path));
        if candidates.iter().any(|input| !self.is_documentation(&input.path)) {
            candidates.retain(|input| !self.is_documentation(&input.path));
        }
        // For each path that a candidate names, this holds the folders of the candidates that name it.
        let mut named_by: HashMap<PathBuf, HashSet<&Path>> = HashMap::new();
        for &input in &candidates {
            for path in input.files.iter().filter(|file| may_deploy(file)).flat_map(|file| paths_in(file)) {
                named_by.entry(tidy(&self.tree.join(path))).or_default().insert(input.folder());
            }
        }
        // A candidate that another one names comes last. By then it has usually been deployed, and is skipped.
        candidates.sort_by_cached_key(|input| {
            let mut namers = input.path.ancestors().filter_map(|folder| named_by.get(folder)).flatten();
            let is_named_by_another = namers.any(|folder| *folder != input.folder());
            (input.argument.is_some(), is_named_by_another, input.path.components().count())
        });
        candidates
    }
}

/// Where a repository has a tree of Kustomizations or Applications, one that stands alone elsewhere is switched off.
fn drop_switched_off(roots: &mut Vec<(&Input, Root)>) {
    let trees: Vec<&Path> =
        roots.iter().filter(|(_, root)| root.deployment.is_nested).map(|(input, _)| input.folder()).collect();
    if trees.is_empty() {
        return;
    }
    roots.retain(|(input, root)| {
        let is_sibling = trees.iter().any(|tree| tree.parent() == input.folder().parent());
        let cluster = label(&root.path);
        let is_cluster_without_tree = cluster.is_some() && !trees.iter().any(|tree| label(tree) == cluster);
        is_sibling || input.is_named || root.deployment.is_nested || is_cluster_without_tree
    });
}
