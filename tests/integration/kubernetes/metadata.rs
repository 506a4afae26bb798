//! The `kubernetes_metadata` filter against a mock API server.
