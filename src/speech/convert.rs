//! `nerv convert`: writes a model in another format (docs/nnet1.md).
//!
//! Matrices that a chunk file spells out become f32 tensors if that keeps their digits, and otherwise f64.

pub mod models;
pub mod structure;

use anyhow::{Context, Result, bail, ensure};

use self::models::{Loaded, Object};
use self::structure::{Structure, ids};
use super::places::Sink;
use super::{as_path, show};
use crate::formats::kaldi::nnet1::{Component, Model};
use crate::formats::literal::Literal;

pub struct Conversion {
    pub input: Vec<u8>,
    pub output: Vec<u8>,
    /// The nnet1 model that goes in front of the input.
    pub feature_transform: Option<Vec<u8>>,
    /// The nnet1 model whose structure the output gets.
    pub like: Option<Vec<u8>>,
    pub binary: Option<bool>,
    /// `transform` or `network`, if the output is to have only that.
    pub part: Option<String>,
}

/// A level and a line, for the log.
pub type Notes = Vec<(&'static str, String)>;

enum Contents {
    Ours(Vec<Object>),
    Kaldi(Model),
}

/// The result, which is not yet written.
pub struct Converted {
    output: Vec<u8>,
    contents: Contents,
    notes: Notes,
}

impl Converted {
    pub fn write(self) -> Result<Notes> {
        match self.contents {
            Contents::Ours(objects) => models::write_ours(objects, as_path(&self.output))
                .with_context(|| format!("cannot write {}", show(&self.output)))?,
            Contents::Kaldi(model) => Sink::put(&self.output, &model.to_bytes())?,
        }
        Ok(self.notes)
    }
}

impl Conversion {
    pub fn read(self) -> Result<Converted> {
        let mut notes = Notes::new();
        let contents = if self.output_ends_in("nerv") || self.output_ends_in("safetensors") {
            Contents::Ours(self.to_ours(&mut notes)?)
        } else {
            Contents::Kaldi(self.to_kaldi(&mut notes)?)
        };
        Ok(Converted { output: self.output, contents, notes })
    }

    fn output_ends_in(&self, wanted: &str) -> bool {
        as_path(&self.output).extension().is_some_and(|found| found.eq_ignore_ascii_case(wanted))
    }

    fn load_input(&self) -> Result<Loaded> {
        let Some(name) = &self.feature_transform else { return models::load(&self.input) };
        let transform = load_nnet1(name, "--feature-transform")?.network;
        let Structure { network, binary, .. } = load_nnet1(&self.input, "--feature-transform")?;
        Structure::new(transform, Model { components: network, binary }).map(Loaded::Kaldi)
    }

    fn to_ours(&self, notes: &mut Notes) -> Result<Vec<Object>> {
        let (output, has_options) = (show(&self.output), self.like.is_some() || self.binary.is_some());
        ensure!(
            !has_options && self.part.is_none(),
            "--like, --binary and --part are for nnet1, which {output} is not"
        );
        let objects = into_objects(self.load_input()?, notes)?;
        let count = objects.iter().filter(|object| !object.is_record()).count();
        notes.push(("info", format!("parameters written to {output}: {count}")));
        Ok(objects)
    }

    fn to_kaldi(&self, notes: &mut Notes) -> Result<Model> {
        let (input, output) = (show(&self.input), show(&self.output));
        let (structure, rest) = match (&self.like, self.load_input()?) {
            (None, Loaded::Kaldi(structure)) => (structure, Vec::new()),
            (None, Loaded::Ours(objects)) => models::restore(objects).with_context(|| {
                format!("{output} does not end in .nerv or .safetensors, and to be nnet1, {input} needs --like MODEL")
            })?,
            (Some(like), loaded) => {
                let (mut structure, objects) = (load_nnet1(like, "--like")?, into_objects(loaded, &mut Notes::new())?);
                notes.extend(splicing_problem(&structure, &objects)?.map(|problem| ("warning", problem)));
                let rest = models::fill(&mut structure, objects);
                (structure, rest.with_context(|| format!("{input} does not fit {}", show(like)))?)
            }
        };
        if !rest.is_empty() {
            notes.push(("warning", format!("the model has no place for {}", rest.join(", "))));
        }
        let Structure { transform, network, binary } = structure;
        let components = match self.part.as_deref() {
            Some("transform") if transform.is_empty() => bail!("--part: {input} was converted without a transform"),
            Some("transform") => transform,
            Some(_) => network,
            None => transform.into_iter().chain(network).collect(),
        };
        let binary = self.binary.unwrap_or(binary && !self.output_ends_in("txt"));
        let form = if binary { "binary" } else { "text" };
        notes.push(("info", format!("components written to {output}, as {form} nnet1: {}", components.len())));
        Ok(Model { components, binary })
    }
}

fn load_nnet1(name: &[u8], option: &str) -> Result<Structure> {
    let Loaded::Kaldi(structure) = models::load(name)? else { bail!("{option}: {} is no nnet1 model", show(name)) };
    Ok(structure)
}

fn into_objects(loaded: Loaded, notes: &mut Notes) -> Result<Vec<Object>> {
    let mut structure = match loaded {
        Loaded::Ours(objects) => return Ok(objects),
        Loaded::Kaldi(structure) => structure,
    };
    structure.visit(|component| {
        let Component { marker, inputs, outputs, integers, .. } = &*component;
        let outcome = match ids(component) {
            ids if !ids.is_empty() => ids.join(", "),
            _ if !integers.is_empty() => format!("{integers:?}, no parameters"),
            _ => "no parameters".into(),
        };
        notes.push(("info", format!("{marker} from {inputs} to {outputs}: {outcome}")));
        Ok(())
    })?;
    models::into_objects(structure)
}

/// How the splices of `like` differ from those that the parameters were made for, if they do.
fn splicing_problem(like: &Structure, objects: &[Object]) -> Result<Option<String>> {
    let mut made_for: Vec<_> = models::structures(objects)?.iter().flat_map(Structure::splices).collect();
    for record in objects.iter().map(|object| object.info("splicing")) {
        let &Literal::Number(frm_ext @ 1.0..=1000.0) = record.field("frm_ext") else { continue };
        if *record.field("rearrange") == Literal::Boolean(true) {
            return Ok(Some(
                "these parameters are for rearranged columns, which Kaldi's <Splice> does not give".into(),
            ));
        } else if made_for.is_empty() {
            made_for.push((-frm_ext as i32..=frm_ext as i32).collect());
        }
    }
    let offered = like.splices();
    let differ = !made_for.is_empty() && !offered.is_empty() && made_for != offered;
    Ok(differ.then(|| format!("these parameters are for splicing by {made_for:?}, but the model has {offered:?}")))
}
