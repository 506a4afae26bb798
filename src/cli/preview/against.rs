//! `tailfwd try --against`: the comparison of `tailfwd shadow`, on a sample.

use std::path::PathBuf;

use crate::cli::console::Failure;
use crate::cli::plugin_flags::PluginFlags;
use crate::cli::shadow::{self, Sample};
use crate::config::Section;

pub struct Comparison<'a> {
    pub root: &'a Section,
    pub source: &'a Section,
    pub tag: String,
    pub plugins: &'a PluginFlags,
    pub plugin_folders: &'a [PathBuf],
}

impl Comparison<'_> {
    pub fn run(&self, fluentd: &str, sample: &[u8]) -> Result<(), Failure> {
        let sample = Sample { source: self.source, tag: &self.tag, lines: sample };
        shadow::compare_sample(self.root, self.plugins, self.plugin_folders, fluentd, sample)
    }
}
