//! Keeps Secrets' data and credentials out of all that gatelab writes.
//!
//! Reading manifests adds to one `registry` the values that reached them from a Secret, and the credentials that they
//! spell out. Every output masks what the registry holds. The sandbox and the checks see the real values.

mod followed;
mod literal;
mod registry;

pub use followed::{Followed, Replacement};
pub use literal::{Secrets, each_entry, each_secret, encodings, is_credential, is_short};
pub use registry::{
    cut, hide_manifests, hide_saved, hide_typed, is_enumerated, mask, mask_document, mask_long, mask_traffic,
    saved_values,
};
