//! Puts a buffer, and a secondary output if there is one, around an output that writes chunks.

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

use super::identity::{self, SectionNames};
use super::metered::MeteredOutput;
use super::preview::Preview;
use super::scope::Scope;
use crate::config::{Error, Section, SectionReader};
use crate::disk::Modes;
use crate::pipeline::buffer::{Buffer, ChunkStore, Intake, Layout, Places, Settings, Storage, Style, Writers};
use crate::plugin::{Destination, Emitter, Host, Inject, Output, Profile, Purpose, ReplayPoint, Tags};

impl Scope<'_> {
    pub fn build_output(&self, section: SectionReader<'_>) -> Result<Emitter, Error> {
        let output = self.bare_output(section)?;
        let is_last_match = section.name == "match" && self.description.lock().tags != Some(Tags::Unchanged);
        let output: Emitter = Arc::new(MeteredOutput {
            output,
            gates: self.gates.take(),
            meter: self.meter(),
            watchers: self.builder.watchers.clone(),
            is_last_match,
        });
        self.builder.built.borrow_mut().outputs.insert(self.names.identity.clone(), output.clone());
        Ok(output)
    }

    fn bare_output(&self, section: SectionReader<'_>) -> Result<Emitter, Error> {
        self.build(section, None, |destination, rewritten| match (destination, rewritten) {
            (Destination::Buffered(profile, output), rewritten) => {
                self.restores_order.set(true);
                self.buffered(section.reading(&rewritten), profile, output)
            }
            (Destination::Direct(emitter), rewritten) => {
                self.restores_order.set(self.description.lock().tags == Some(Tags::Unchanged));
                self.check_unbuffered(section, &rewritten).map(|()| emitter)
            }
        })
    }

    /// Looks for a `<buffer>` or `<secondary>` that the user wrote and the plugin's flat rules did not remove.
    fn check_unbuffered(&self, section: SectionReader<'_>, rewritten: &Section) -> Result<(), Error> {
        // An output may skip its buffer in a preview.
        if self.environment().purpose == Purpose::Preview {
            return Ok(());
        }
        let is_kept = |child: &&Section| rewritten.children.iter().any(|kept| kept.name == child.name);
        let has_stores = section.children.iter().any(|child| child.name == "store");
        let written = section.children.iter().filter(is_kept);
        for child in written.filter(|child| matches!(child.name.as_str(), "buffer" | "secondary")) {
            if !has_stores {
                return Err(child.error(format!("this output has no buffer, and takes no <{}>", child.name)));
            }
            section.reading(child).ignore_all();
            let warning = child.error(format!("a <{}> beside the stores has no effect, as in Fluentd", child.name));
            section.warn(warning.with_help("move it into the <store> that it is meant for"));
        }
        Ok(())
    }

    fn buffered(
        &self,
        section: SectionReader<'_>,
        profile: Profile,
        output: Box<dyn Output>,
    ) -> Result<Emitter, Error> {
        let usual = self.environment().modes;
        let private = self.environment().private_modes;
        // The folder of a file buffer may hold output files too.
        let modes = if profile.shows_chunks { usual } else { Modes { file: private.file, ..usual } };
        let mut settings = self.take_buffer_section(section)?.settings(section, &profile, modes)?;
        settings.identity.clone_from(&self.names.identity);
        let places = self.places(section, &settings, profile.buffer_path)?;
        let writers = Writers { primary: output.into(), secondary: self.secondary(section, &settings)? };
        let intake = Intake {
            inject: profile.inject.map(|inject| *inject).or(Inject::read(section)?).map(Mutex::new),
            formatter: profile.formatter.map(Mutex::new),
            chunk_formatter: profile.chunk_formatter,
            gates: self.gates.borrow().clone(),
            bypass: profile.bypass,
            time_as_integer: section.value("time_as_integer")?.unwrap_or(profile.time_as_integer),
        };
        self.builder.built.borrow_mut().plugins.entry(section.place.to_string()).or_default().buffer =
            Some(settings.clone());
        let rejects = self.rejects_with(Some(ReplayPoint::Output(self.names.identity.clone())));
        let buffer = Arc::new(Buffer::new(self.name.clone(), self.meter(), settings, places, intake, writers, rejects));
        self.builder.built.borrow_mut().buffers.push((buffer.clone(), identity::output_keys(&section, &self.names)));
        Ok(if self.environment().purpose == Purpose::Preview {
            Arc::new(Preview(buffer, self.builder.watchers.clone()))
        } else {
            buffer
        })
    }

    fn secondary(&self, primary: SectionReader<'_>, settings: &Settings) -> Result<Option<Arc<dyn Output>>, Error> {
        let Some(section) = primary.child("secondary") else { return Ok(None) };
        if let Some(child) = section.child("buffer").or_else(|| section.child("secondary")) {
            let message = format!("<secondary> takes its primary's chunks, and has no <{}> of its own", child.name);
            return Err(child.error(message));
        }
        let mut scope =
            self.builder.scope(section, self.label, self.workers, (&self.names.by_place, &self.ambiguous))?;
        self.builder.built.borrow_mut().meters.pop();
        scope.meter = self.meter.clone();
        scope.primary = Some(settings.chunking.clone());
        match scope.build(section, primary.type_param().map(|param| param.value.as_str()), |output, _| Ok(output))? {
            Destination::Buffered(_, output) => Ok(Some(output.into())),
            Destination::Direct(_) => Err(section.error("this output writes no chunks, so it cannot be a <secondary>")),
        }
    }

    fn places(
        &self,
        section: SectionReader<'_>,
        settings: &Settings,
        default_path: Option<PathBuf>,
    ) -> Result<Places, Error> {
        let state = &self.builder.takeover.state;
        let disk = &self.environment().disk;
        let SectionNames { identity, by_place, by_content } = &self.names;
        let mut names = vec![identity, by_place, by_content];
        names.dedup();
        let mut former = Vec::from_iter(names.into_iter().flat_map(|name| state.spill_layouts(name)));
        let mut modes = settings.modes;
        if settings.storage == Storage::Memory && !section.child("buffer").is_some_and(|own| own.has("dir_permission"))
        {
            modes.folder = self.environment().private_modes.folder;
        }
        let places = |layout, former| Places {
            own: ChunkStore { disk: disk.clone(), layout, modes },
            former,
            undeliverable: state.undeliverable.clone(),
            leftover: self.handover().share(identity, Arc::default),
            memory: self.environment().resources.memory.clone(),
        };
        let style = match settings.storage {
            Storage::Memory => return Ok(places(former[0].clone(), former)),
            Storage::File => Style::WithMeta,
            Storage::FileSingle => Style::Single,
        };

        let buffer = section.child("buffer").unwrap_or(section);
        let by_id = self.builder.system.root_dir.as_ref().zip(section.get("@id")).filter(|_| settings.path.is_none());
        let path = by_id.map(|(root, id)| root.join("worker0").join(id).join("buffer"));
        let path = path.or_else(|| settings.path.clone()).or(default_path).ok_or_else(|| {
            buffer.error("a file buffer needs a `path`").with_help("or set `root_dir` in <system>, and an `@id` here")
        })?;
        let layout = Layout::of_path(&path, &settings.path_suffix, style, &**disk);
        if let Some(place) =
            self.builder.built.borrow_mut().buffer_layouts.insert(layout.clone(), section.place.clone())
            // An output that has fallen back to Fluentd is built twice.
            && !place.is_same(&section.place)
        {
            return Err(
                buffer.error_at("path", format!("the output at {place} has the same buffer path, {}", path.display()))
            );
        }

        // Each of Fluentd's workers had a folder of its own.
        let (workers, below) = match by_id {
            Some((root, id)) => (root, PathBuf::from(id).join("buffer")),
            None => (&layout.folder, PathBuf::new()),
        };
        let is_worker = |name: &str| name.strip_prefix("worker").is_some_and(|number| number.parse::<u32>().is_ok());
        let names =
            disk.list(workers).unwrap_or_default().into_iter().filter(|name| name.to_str().is_some_and(is_worker));
        former.extend(names.map(|name| layout.moved_to(workers.join(name).join(&below))));
        former.push(Layout::of_path(&path, &settings.path_suffix, Style::Old, &**disk));
        Ok(places(layout, former))
    }
}
