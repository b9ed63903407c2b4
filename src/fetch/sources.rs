//! Charts, remote files and rendered output: what reading a repository keeps in the cache.

use std::io::Write;
use std::sync::LazyLock;

use regex::Regex;
use sha2::{Digest, Sha256};

use super::{Cache, Fetcher, Origin};
use crate::model::error::Result;
use crate::model::yaml;

const LARGEST: u64 = 16 << 20;

impl Cache {
    /// A small entry's contents, if they are as they were stored.
    pub fn get(&self, name: &str) -> Option<Vec<u8>> {
        self.entry(name).read().ok().map(|(bytes, _)| bytes)
    }

    pub fn put(&self, name: &str, bytes: &[u8]) -> Result<()> {
        self.put_from(name, bytes, Origin::Downloaded)
    }

    fn put_from(&self, name: &str, bytes: &[u8], origin: Origin) -> Result<()> {
        let mut file = self.scratch()?;
        self.writing(file.write_all(bytes))?;
        self.entry(name).store(file, 0o644, origin)
    }
}

impl Fetcher {
    /// A text file that a manifest names. Unless its URL holds a version or a commit, it is fetched whenever it can be.
    pub async fn remote_file(&self, url: &str) -> Result<String> {
        static FIXED: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"[^/]/v?[0-9]+\.[0-9]+\.[0-9]+/|/[0-9a-f]{40}/").expect("it is valid"));
        let name = format!("sources/{:.32}", hex::encode(Sha256::digest(url)));
        let is_trusted = || self.downloader.trusts(&self.cache.entry(&name));
        let bytes = match self.cache.get(&name) {
            Some(bytes) if is_trusted() && (FIXED.is_match(url) || self.downloader.check_available(url).is_err()) => {
                bytes
            }
            _ => {
                let bytes = self.downloader.get(url, LARGEST, || Ok(Vec::new()), async |bytes, _| Ok(bytes)).await?;
                if !self.cache.is_read_only() {
                    self.cache.put_from(&name, &bytes, self.downloader.origin_of(url))?;
                }
                bytes
            }
        };
        yaml::read_from("the download", bytes.as_slice())
    }
}
