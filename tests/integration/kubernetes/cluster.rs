//! The chart and the agent against a real API server.
