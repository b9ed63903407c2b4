//! Finds the file and the line of a resource, where its module is at hand. HCL is not parsed: a resource's first line is
//! enough to know it by.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use regex::Regex;
use serde_json::Value;

use super::plan::{Instance, Plan};
use crate::model::finding::Location;
use crate::model::k8s::{FromSecret, Object, Origin};
use crate::model::paths::{git_root, tidy};
use crate::source::tree::Tree;

pub struct Modules<'a> {
    plan: &'a Plan,
    tree: &'a Tree,
    /// The root module's folder, from which a chart's path starts.
    pub root: PathBuf,
    /// The folders that `tofu init` has put modules in, by their names with dots between.
    installed: HashMap<String, PathBuf>,
    /// In each folder that was looked at, the place of each resource, by its type and name.
    resources: HashMap<PathBuf, HashMap<(String, String), Location>>,
}

fn sources(folder: &Path) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    paths.filter(|path| path.extension().is_some_and(|ending| ending == "tf" || ending == "tofu")).collect()
}

/// The names of the modules that an address is in, from the outside in.
fn module_names(address: &str) -> Vec<&str> {
    static CALL: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"^module\.([\w-]+)(\[(\d+|"(\\.|[^"\\])*")\])?\."#).expect("it is valid"));
    let mut names = Vec::new();
    let mut rest = address;
    while let Some(call) = CALL.captures(rest) {
        names.extend(call.get(1).map(|name| name.as_str()));
        rest = &rest[call[0].len()..];
    }
    names
}

impl<'a> Modules<'a> {
    /// The root module is beside the plan, or else in the working directory.
    pub fn new(plan: &'a Plan, tree: &'a Tree) -> Self {
        let folders = [plan.folder.as_path(), Path::new(".")].map(|folder| folder.canonicalize().unwrap_or_default());
        let root = folders.iter().find(|folder| !sources(folder).is_empty());
        if let Some(root) = root {
            tree.allow(git_root(root).unwrap_or(root));
        }
        let root = root.unwrap_or(&folders[1]).clone();
        let index = tree.read(&root.join(".terraform/modules/modules.json")).ok();
        let index: Value = index.and_then(|file| serde_json::from_str(&file.text).ok()).unwrap_or_default();
        let installed =
            index.items("/Modules").iter().map(|it| (it.text("/Key").into(), root.join(it.text("/Dir")))).collect();
        Self { plan, tree, root, installed, resources: HashMap::new() }
    }

    /// The configuration of the module that a resource is in, and its folder if that is known.
    fn module_of(&self, instance: &Instance) -> (&'a Value, Option<PathBuf>) {
        let names = module_names(&instance.address);
        let mut module = &self.plan.root_module;
        let mut folder = Some(self.root.clone());
        for name in &names {
            let call = &module["module_calls"][name];
            let source = call.text("/source");
            folder = if source.starts_with('.') { folder.map(|it| tidy(&it.join(source))) } else { None };
            module = &call["module"];
        }
        (module, folder.or_else(|| self.installed.get(&names.join(".")).cloned()))
    }

    /// The alias of the provider that a resource uses, which is empty for the default one.
    pub fn alias(&self, instance: &Instance) -> &'a str {
        let mut declared = self.module_of(instance).0.items("/resources").iter();
        let own =
            declared.find(|it| it["type"] == instance.kind && it["name"] == instance.name && it["mode"] == "managed");
        let provider = own.map_or("", |it| it.text("/provider_config_key")).rsplit(':').next().unwrap_or_default();
        provider.split_once('.').map_or("", |(_, alias)| alias)
    }

    pub fn locate(&mut self, instance: &Instance) -> Location {
        static BLOCK: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r#"(?m)^[ \t]*resource +"?([\w-]+)"? +"?([\w-]+)"? *\{"#).expect("it is valid")
        });
        let tree = self.tree;
        let index = |folder: &PathBuf| {
            let mut places = HashMap::new();
            for file in sources(folder).iter().filter_map(|path| tree.read(path).ok()) {
                places.extend(
                    BLOCK
                        .captures_iter(&file.text)
                        .map(|it| ((it[1].into(), it[2].into()), file.at(it.get_match().start()))),
                );
            }
            places
        };
        let places = self.module_of(instance).1.map(|folder| self.resources.entry(folder).or_insert_with_key(index));
        let found = places.and_then(|places| places.get(&(instance.kind.clone(), instance.name.clone())).cloned());
        Location { address: Some(instance.address.clone()), ..found.unwrap_or(Location::whole(&self.plan.name)) }
    }
}

/// The origin of an object that a chart made, with the address of its release.
pub struct Addressed {
    pub origin: Arc<dyn Origin>,
    pub address: String,
}

impl Origin for Addressed {
    fn locate(&self, object: &Value, field: &str) -> Location {
        Location { address: Some(self.address.clone()), ..self.origin.locate(object, field) }
    }

    fn secrets(&self) -> &[FromSecret] {
        self.origin.secrets()
    }
}
