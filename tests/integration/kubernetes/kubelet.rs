//! Container logs that are laid out, rotated and deleted as kubelet does it.
