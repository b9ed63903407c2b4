//! The words in which reports name a group of Envoy's settings.

/// A group of Envoy's settings. `xds::terms` lists them all, in the order in which they are tried.
pub struct Term {
    pub words: &'static str,
    /// A setting belongs to the group if its path in Envoy's configuration contains one of these.
    pub parts: Texts,
    /// The keys of the manifests that set it.
    pub keys: Texts,
    /// Whether probes exercise it. If they do, a changed answer is all that has to be reported.
    pub is_tried: bool,
}

type Texts = &'static [&'static str];

impl Term {
    pub const fn tried(words: &'static str, parts: Texts, keys: Texts) -> Self {
        Self { words, parts, keys, is_tried: true }
    }

    pub const fn untried(words: &'static str, parts: Texts, keys: Texts) -> Self {
        Self { words, parts, keys, is_tried: false }
    }
}
