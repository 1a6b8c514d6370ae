//! Models in our files and in Kaldi's nnet1, and the moving of their numbers from one to the other (docs/nnet1.md).
//! It needs none of the parameters' classes.

use std::collections::HashMap;
use std::io::{Cursor, Read};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::structure::{Structure, ids};
use crate::formats::array::Array;
use crate::formats::frames::Frames;
use crate::formats::kaldi::nnet1::{Model, Tensor};
use crate::formats::kaldi::specifier::Place;
use crate::formats::literal::Literal;
use crate::formats::model::{self, Header};
use crate::formats::payload::Part;
use crate::formats::stream::Stream;
use crate::formats::{self, Input, tensors};
use crate::speech::{as_path, places, show};

const WEIGHT: &str = "nerv.LinearTransParam";
const BIAS: &str = "nerv.BiasParam";
/// The text that says how a model was made. nnet1 has no place for it.
const RECORD: &str = "nerv.ModelRecord";
/// The id of the parameter that holds the structure of a model that has no parameters, such as a lone splice.
const CARRIER: &str = "nnet1_structure";

pub struct Object {
    header: Header,
    parts: Vec<Part>,
}

impl Object {
    pub fn is_record(&self) -> bool {
        *self.header.table().field("type") == RECORD.into()
    }

    pub fn info(&self, key: &str) -> &Literal {
        self.header.table().field("info").field(key)
    }

    fn id(&self) -> &Literal {
        self.header.table().field("id")
    }
}

pub enum Loaded {
    Ours(Vec<Object>),
    Kaldi(Structure),
}

/// A tensor as our layers take it: a weight is inputs x outputs, and a vector is one row.
pub struct Parameter {
    pub id: String,
    pub class: &'static str,
    pub matrix: Frames<f32>,
}

/// Whether a name that may also be a config's stands for a model. What can be read only once is taken for one.
pub fn is_model(name: &[u8]) -> bool {
    let starts_as_model = |path: &Path| {
        let mut stream = Stream::open(path)?;
        let start = stream.peek(9)?;
        // An empty file is what a step of Kaldi's leaves when it fails.
        let is_ours = start.is_empty() || start.starts_with(b"[0") || tensors::recognise(start);
        anyhow::Ok(is_ours || formats::state_dict::is_pickled(start) || Model::recognise(&mut stream)?)
    };
    match as_path(name) {
        path if path.extension().is_some_and(|extension| extension == "lua") || path.is_dir() => false,
        path if path.is_file() => starts_as_model(path).unwrap_or(false),
        path => path.exists() || !matches!(Place::for_reading(name), Ok(Place::File(_, None))),
    }
}

pub fn load(name: &[u8]) -> Result<Loaded> {
    let load = || {
        let mut stream = places::open(Place::for_reading(name)?)?;
        if Model::recognise(&mut stream)? {
            let model = Model::read(&mut stream)?;
            stream.finish()?;
            return Structure::new(Vec::new(), model).map(Loaded::Kaldi);
        }
        let input: Box<dyn Input> = if stream.size().is_some() {
            formats::open(as_path(name))?
        } else {
            let mut bytes = Vec::new();
            stream.read_to_end(&mut bytes)?;
            Box::new(Cursor::new(bytes))
        };
        let mut reader = model::Reader::new(input, as_path(name))?;
        let count = reader.entries().len();
        ensure!(count > 0, "it is empty");
        let objects = (0..count).map(|k| read_object(&mut reader, k));
        objects.collect::<Result<_>>().map(Loaded::Ours)
    };
    load().with_context(|| format!("cannot read {}", show(name)))
}

fn read_object(reader: &mut model::Reader, k: usize) -> Result<Object> {
    let entry = reader.entry(k)?;
    let (header, place) = (entry.header.clone(), entry.place.clone());
    let is_matrix = [WEIGHT, BIAS, "nerv.MatrixParam"].map(Literal::from).contains(header.table().field("type"));
    let mut payload = reader.payload(k).context(place.clone())?;
    let parts = if *header.table().field("type") == RECORD.into() {
        vec![Part::Text(payload.bytes(usize::MAX).unwrap_or_default().into())]
    } else {
        payload.into_parts(is_matrix).context(place)?
    };
    Ok(Object { header, parts })
}

/// The structures that the parameters hold, without values.
pub fn structures(objects: &[Object]) -> Result<Vec<Structure>> {
    let infos = objects.iter().map(|object| object.info("nnet1"));
    infos.filter(|info| **info != Literal::Nil).map(Structure::from_info).collect()
}

/// The structure that the parameters hold, with their values. Also returns the names of those that it has no place for.
pub fn restore(objects: Vec<Object>) -> Result<(Structure, Vec<String>)> {
    for object in &objects {
        if let Literal::String(reason) = object.info("nnet1").field("misfit") {
            bail!("it was trained as another network than the nnet1 model that it came from: {}", show(reason));
        }
    }
    let mut structure = Structure::join(structures(&objects)?)?;
    let rest = fill(&mut structure, objects)?;
    Ok((structure, rest))
}

/// A model that can run with no config: one nnet1 model, or our files that were converted from nnet1.
/// `lacks_rules` says that it is to run on HTK's files, and that the user has not said how to read those.
pub fn load_runnable(names: &[Vec<u8>], lacks_rules: bool) -> Result<Structure> {
    let mut objects = Vec::new();
    for name in names {
        match load(name)? {
            Loaded::Ours(own) => objects.extend(own),
            Loaded::Kaldi(structure) if names.len() == 1 => return Ok(structure),
            Loaded::Kaldi(_) => bail!("{} is nnet1, so it must be the only model; see --feature-transform", show(name)),
        }
    }
    ensure!(
        !lacks_rules || objects.iter().all(|object| *object.info("splicing").field("rules") == Literal::Nil),
        "the model was trained on HTK's files; name its run, or give --rules and any --htk-conf as they were then"
    );
    let whole = restore(objects).and_then(|(structure, rest)| {
        ensure!(rest.is_empty(), "its nnet1 structure has no place for {}", rest.join(", "));
        Ok(structure)
    });
    let shown: Vec<_> = names.iter().map(|name| show(name)).collect();
    whole.with_context(|| format!("{} cannot run without a config", shown.join(" with ")))
}

/// Moves the values out of the tensors.
pub fn take_parameters(structure: &mut Structure) -> Result<Vec<Parameter>> {
    let mut parameters = Vec::new();
    structure.visit(|component| {
        for (id, tensor) in ids(component).into_iter().zip(&mut component.tensors) {
            let matrix = Frames { width: tensor.columns, values: std::mem::take(&mut tensor.values) };
            let (class, matrix) = if tensor.rows.is_some() { (WEIGHT, matrix.transposed()?) } else { (BIAS, matrix) };
            parameters.push(Parameter { id, class, matrix });
        }
        Ok(())
    })?;
    Ok(parameters)
}

/// Each parameter records the splicing, as those of `nerv stats` do. The first also holds the structure.
pub fn into_objects(mut structure: Structure) -> Result<Vec<Object>> {
    let mut parameters = take_parameters(&mut structure)?;
    if parameters.is_empty() {
        parameters.push(Parameter { id: CARRIER.into(), class: BIAS, matrix: Frames { width: 1, values: vec![0.0] } });
    }
    let splicing = structure.frm_ext().map(|frm_ext| {
        let fields = [("frm_ext", Literal::Number(frm_ext.into())), ("rearrange", Literal::Boolean(false))];
        ("splicing".into(), Literal::Table(fields.map(|(key, value)| (key.into(), value)).into()))
    });
    let mut outline = Some(("nnet1".into(), structure.to_info()));
    let to_object = |Parameter { id, class, matrix }| {
        let info: Vec<_> = splicing.clone().into_iter().chain(outline.take()).collect();
        let header = Header::new(&id, class, if info.is_empty() { Literal::Nil } else { Literal::Table(info) });
        Object { header, parts: vec![Part::Array(Array::new([matrix.count(), matrix.width], matrix.values))] }
    };
    Ok(parameters.into_iter().map(to_object).collect())
}

fn values_for(tensor: &Tensor, id: &str, parts: Vec<Part>) -> Result<Vec<f32>> {
    let [nrow, ncol] = tensor.rows.map_or([1, tensor.columns], |rows| [tensor.columns, rows]);
    let Ok([Part::Array(array)]) = <[Part; 1]>::try_from(parts) else { bail!("{id} is not one matrix") };
    let [rows, columns] = array.shape;
    ensure!(array.shape == [nrow, ncol], "{id} is {rows}x{columns}, but must be {nrow}x{ncol}");
    let matrix = Frames { width: ncol, values: array.into_vec::<f32>().context(id.to_owned())? };
    ensure!(matrix.expect_finite().is_ok(), "{id} holds NaN or infinity, which Kaldi refuses");
    Ok(if tensor.rows.is_some() { matrix.transposed()? } else { matrix }.values)
}

/// Replaces the values of all tensors. Returns the names of the parameters that are left over.
pub fn fill(structure: &mut Structure, objects: Vec<Object>) -> Result<Vec<String>> {
    let is_parameter = |object: &Object| !object.is_record() && *object.id() != CARRIER.into();
    let objects: Vec<_> = objects.into_iter().filter(is_parameter).collect();
    let positions: HashMap<_, _> = objects.iter().enumerate().map(|(k, object)| (object.id().to_text(), k)).collect();
    let mut objects: Vec<_> = objects.into_iter().map(Some).collect();
    structure.visit(|component| {
        for (id, tensor) in ids(component).iter().zip(&mut component.tensors) {
            let position = positions.get(&Literal::from(id.as_str()).to_text());
            let position = *position.with_context(|| format!("there is no parameter {id}"))?;
            let object = objects[position].take().with_context(|| format!("two of its files have a parameter {id}"))?;
            tensor.values = values_for(tensor, id, object.parts)?;
        }
        Ok(())
    })?;
    Ok(objects.iter().flatten().map(|object| object.header.name()).collect())
}

pub fn write_ours(objects: Vec<Object>, path: &Path) -> Result<()> {
    let mut writer = model::Writer::create(path)?;
    for Object { header, parts } in objects {
        let info = Some(header.table().field("info")).filter(|info| **info != Literal::Nil);
        writer.begin(&header.table().to_text(), info.map(Literal::to_text).as_deref())?;
        for part in parts {
            match part {
                Part::Text(text) => writer.text(&text)?,
                Part::Array(array) => writer.matrix(array)?,
            }
        }
        writer.end()?;
    }
    writer.commit()
}
