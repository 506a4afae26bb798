//! Credentials and signatures for Amazon's services, and for the stores that imitate S3.

mod credentials;
mod keys;
mod metadata;
mod signature;
mod sts;
#[cfg(test)]
mod tests;

pub use credentials::{CredentialSource, Credentials};
pub use keys::{Keys, variable};
pub use metadata::MetadataService;
pub use signature::{Scope, encode_path};
pub use sts::{Role, domain, element, refusal};
