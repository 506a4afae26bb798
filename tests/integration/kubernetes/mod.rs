//! The agent on a Kubernetes node.

mod cluster;
mod environment;
mod image;
mod kubelet;
mod metadata;
