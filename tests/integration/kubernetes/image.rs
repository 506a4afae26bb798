//! What the agent does as the entry point of a container.
