//! The kind configuration of a new cluster: a preset, or the user's own file as it is.

use std::path::Path;

use crate::model::error::{Error, Result};
use crate::model::k8s::Object;
use crate::model::yaml;

const PRESETS: [(&str, &str); 2] = [
    ("single-node", include_str!("../../../../kind-config/single-node.yaml")),
    ("multi-node", include_str!("../../../../kind-config/multi-node.yaml")),
];

const TUNING: &str = include_str!("../../../../kind-config/tuning.yaml");
pub const TUNE_NODE: &str = include_str!("../../../../kind-config/tune-node.sh");

pub fn is_preset(name: &str) -> bool {
    PRESETS.iter().any(|(preset, _)| *preset == name)
}

/// A kind configuration, with what gatelab has to know of it.
#[derive(Debug)]
pub struct Config {
    /// The preset's name or the file's path.
    pub name: String,
    pub text: String,
    pub is_preset: bool,
    /// Some node names its own image, which kind's `--image` would override.
    pub names_images: bool,
    /// Services get IPv4 addresses first, which the stand-in servers need.
    pub has_ipv4: bool,
    /// The API server is published on an address of the user's choice, which may suit a remote engine.
    pub names_api_address: bool,
}

impl Config {
    pub fn is_single_node(&self) -> bool {
        self.name == PRESETS[0].0
    }

    pub fn load(choice: Option<&str>) -> Result<Self> {
        let name = choice.unwrap_or(PRESETS[0].0).to_owned();
        let preset = PRESETS.iter().find(|(preset, _)| *preset == name);
        let text = match preset {
            Some((_, preset)) => format!("{preset}{TUNING}"),
            None if Path::new(&name).exists() => yaml::read(Path::new(&name))?,
            None => {
                let presets = PRESETS.map(|(preset, _)| preset).join(", ");
                let error = Error::input(format!("the kind configuration {name} is neither a preset nor a file"));
                return Err(error.help(format!("the presets are {presets}")));
            }
        };
        match yaml::values(&name, &text)?.as_slice() {
            [cluster] if cluster.kind() == "Cluster" && cluster.group() == "kind.x-k8s.io" => {
                let names_images = cluster.items("/nodes").iter().any(|node| node.get("image").is_some());
                let names_api_address = !cluster.text("/networking/apiServerAddress").is_empty();
                let has_ipv4 = cluster.text("/networking/ipFamily") != "ipv6";
                Ok(Self { name, text, is_preset: preset.is_some(), names_images, has_ipv4, names_api_address })
            }
            _ => Err(Error::input(format!("{name} is not a kind configuration"))
                .help("it holds one document, with `kind: Cluster` and `apiVersion: kind.x-k8s.io/v1alpha4`")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::error::ErrorKind;

    fn load_file(text: &str) -> Result<Config> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        Config::load(file.path().to_str())
    }

    #[test]
    fn presets_are_tuned_and_a_users_file_is_not() {
        for (preset, _) in PRESETS {
            let config = Config::load(Some(preset)).unwrap();
            assert!(!yaml::values(preset, &config.text).unwrap()[0].items("/kubeadmConfigPatches").is_empty());
            assert!(config.is_preset && !config.names_images);
        }
        let own = "kind: Cluster\r\napiVersion: kind.x-k8s.io/v1alpha4\r\nnodes: [{image: mine}]\r\n";
        let config = load_file(own).unwrap();
        assert!(config.names_images && !config.is_preset && !config.text.contains("kubeadmConfigPatches"));
    }

    #[test]
    fn anything_else_is_bad_input() {
        let unknown = Config::load(Some("three-nodes")).unwrap_err();
        assert_eq!(unknown.kind, ErrorKind::Input);
        assert!(unknown.to_string().contains("single-node, multi-node"), "{unknown}");
        for text in ["", "kind: Pod\napiVersion: v1\n", "kind: [Cluster\n"] {
            assert_eq!(load_file(text).unwrap_err().kind, ErrorKind::Input, "{text}");
        }
    }
}
