//! A client of the Kubernetes API that gets, lists and watches pods and namespaces.

mod api;
mod follow;
mod objects;

pub use api::{Api, ApiError};
pub use follow::{Backoff, Change, follow};
pub use objects::{Metadata, Namespace, Pod, Resource};
