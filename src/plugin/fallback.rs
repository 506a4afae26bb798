//! Decides when the host's Fluentd runs a section, and what the operator is told if neither it nor the agent can.

use std::any::Any;

use super::{Kind, RubyCause, Setup};
use crate::config::{Error, Section};

/// What a native plugin of some kind builds, with the section that the pipeline is to read in place of the written one.
pub type AnyPlugin = (Box<dyn Any>, Section);

/// Builds the plugins that the agent cannot.
pub trait Fallback {
    /// What messages call it.
    fn command(&self) -> String;

    /// `None` if there is no such plugin.
    fn build(
        &self,
        kind: &'static str,
        name: &str,
        cause: &RubyCause,
        setup: &Setup<'_>,
    ) -> Result<Option<AnyPlugin>, Error>;
}

impl Setup<'_> {
    /// Builds this section's plugin in Fluentd, after the agent has failed to with `refusal`.
    pub(crate) fn fall_back<K: Kind>(&self, default: Option<&str>, refusal: Error) -> Result<(K, Section), Error> {
        // Fluentd has then been asked, or must not be, and that holds for an enclosing section too.
        self.build_in_ruby(default, refusal).map_err(|error| Error { is_final: true, ..error })
    }

    fn build_in_ruby<K: Kind>(&self, default: Option<&str>, refusal: Error) -> Result<(K, Section), Error> {
        let section = self.section();
        let name = section.written_type().or(default).filter(|_| !refusal.is_final);
        let cause = name.and_then(|name| self.registry().ruby_cause::<K>(name, &refusal));
        let (Some(name), Some(cause), Some(fallback)) = (name, cause, self.fallback()) else { return Err(refusal) };
        let is_refused = matches!(cause, RubyCause::Refused(_));
        if let Some(param) = section.unsafe_param().filter(|_| is_refused) {
            let note = format!("Fluentd is not tried, since `{}` at {} is not safe there", param.key, param.place);
            return Err(if param.place.to_string() == refusal.place.to_string() {
                refusal
            } else {
                with_note(refusal, note)
            });
        }
        let (plugin, rewritten) = match fallback.build(K::NAME, name, &cause, self) {
            Ok(Some(built)) => built,
            Ok(None) if is_refused => return Err(refusal),
            Ok(None) => return Err(self.registry().unknown::<K>(section, name, Some(&fallback.command()))),
            Err(error) if is_refused => {
                return Err(with_note(refusal, format!("Fluentd cannot run it either: {error}")));
            }
            Err(error) => return Err(error),
        };
        if is_refused {
            let message = format!("`{name}` runs in Ruby, since {cause}");
            section.warn(Error { message, help: None, ..refusal });
        }
        let plugin =
            plugin.downcast().map_err(|_| section.type_error(format!("`{name}` is not a plugin of this kind")))?;
        Ok((*plugin, rewritten))
    }
}

fn with_note(error: Error, note: String) -> Error {
    let help = error.help.as_ref().map_or(note.clone(), |help| format!("{help}. {note}"));
    error.with_help(help)
}
