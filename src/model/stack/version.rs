//! Versions as upstream tags them and as people type them.

use std::fmt::{self, Display};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// A release's version, read with or without its `v` and shown with it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Version(semver::Version);

impl Version {
    /// The major and minor numbers, for comparing with a literal.
    pub fn minor(&self) -> (u64, u64) {
        (self.0.major, self.0.minor)
    }

    pub fn series(&self) -> Minor {
        Minor(self.0.major, self.0.minor)
    }

    pub fn patch(&self) -> u64 {
        self.0.patch
    }

    pub fn first_patch(&self) -> Self {
        Self(semver::Version::new(self.0.major, self.0.minor, 0))
    }

    /// Orders the patches of a minor by how near they are to `wanted`. Of two that are equally near, the newer is first.
    pub fn distance_from(&self, wanted: &Self) -> (u64, bool) {
        (self.patch().abs_diff(wanted.patch()), self < wanted)
    }

    pub fn is_prerelease(&self) -> bool {
        !self.0.pre.is_empty()
    }

    /// The version without its `v`.
    pub fn number(&self) -> String {
        self.0.to_string()
    }
}

/// A series of releases, such as v1.34.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Minor(pub u64, pub u64);

fn without_v(text: &str) -> &str {
    let text = text.trim();
    text.strip_prefix(['v', 'V']).unwrap_or(text)
}

impl FromStr for Version {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        without_v(text).parse().map(Self).map_err(|_| format!("`{text}` is not a whole version, such as 1.9.0"))
    }
}

impl FromStr for Minor {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let numbers = without_v(text).split_once('.');
        numbers
            .and_then(|(major, minor)| Some(Self(major.parse().ok()?, minor.parse().ok()?)))
            .ok_or_else(|| format!("`{text}` is not a minor version, such as 1.34"))
    }
}

impl Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("v{}", self.0))
    }
}

impl Display for Minor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "v{}.{}", self.0, self.1)
    }
}

impl TryFrom<String> for Version {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl TryFrom<String> for Minor {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Version> for String {
    fn from(version: Version) -> Self {
        version.to_string()
    }
}

impl From<Minor> for String {
    fn from(minor: Minor) -> Self {
        minor.to_string()
    }
}
