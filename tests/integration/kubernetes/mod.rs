//! The agent on a Kubernetes node.

mod cluster;
mod image;
mod kubelet;
mod metadata;
