//! `nerv inspect`: what a model file holds, without loading any class (docs/files.md).
//!
//! The figures cover the finite values. A damaged built-in parameter gives the exit status 1, and the other objects are
//! still listed. Text of a user's class and tensors that are no matrices are described, and are no failure.

use std::fmt::Write;
use std::path::PathBuf;

use anyhow::{Context, Error, Result};
use nerv::formats::literal::Literal;
use nerv::formats::model::Reader;
use nerv::formats::payload::Payload;
use nerv::run::trained::parse_record;

/// In these, anything but a matrix is damage. Other classes may store what they like.
const MATRIX_CLASSES: [&str; 3] = ["nerv.MatrixParam", "nerv.LinearTransParam", "nerv.BiasParam"];
const TITLES: [&str; 8] = ["id", "type", "shape", "min", "max", "mean", "std", "non-finite"];

#[derive(clap::Args)]
pub struct Inspect {
    /// A .nerv or .safetensors file
    model: PathBuf,
}

/// A matrix has a cell for each title. Anything else has an id, a type and a remark.
type Row = Vec<String>;

#[derive(Default)]
struct Listing {
    rows: Vec<Row>,
    objects: usize,
    numbers: usize,
    non_finite: usize,
    /// What the model's record says.
    record: String,
    /// The first object that is damaged.
    damage: Option<Error>,
}

impl Inspect {
    pub fn run(self) -> Result<u8> {
        let name = self.model.display();
        let open = || Reader::new(nerv::formats::open(&self.model)?, &self.model);
        let mut reader = open().with_context(|| format!("cannot read {name}"))?;
        let (mut listing, count) = (Listing::default(), reader.entries().len());
        (0..count).try_for_each(|k| listing.add_object(&mut reader, k))?;
        let Listing { objects, numbers, non_finite, .. } = listing;
        let totals = format!("objects: {objects}, numbers: {numbers}, not finite: {non_finite}\n");
        let status = super::print(&(table(&listing.rows) + &listing.record + &totals))?;
        listing.damage.map_or(Ok(status), |damage| Err(damage.context(name.to_string())))
    }
}

impl Listing {
    fn add_object(&mut self, reader: &mut Reader, k: usize) -> Result<()> {
        let entry = reader.entry(k)?;
        let ([id, class], place) =
            (["id", "type"].map(|key| cell(entry.header.table().field(key))), entry.place.clone());
        if class == "nerv.ModelRecord" {
            match reader.payload(k).and_then(|mut payload| parse_record(payload.bytes(usize::MAX).unwrap_or_default()))
            {
                Ok(record) => self.record += &summary(&record),
                Err(error) => _ = self.damage.get_or_insert(error.context(place)),
            }
            return Ok(());
        }
        self.objects += 1;
        let mut parts = Vec::new();
        let outcome = match reader.payload(k) {
            Ok(payload) => self.describe(payload, MATRIX_CLASSES.contains(&&*class), &mut parts),
            // A sound tensor from elsewhere, with more dimensions or another element type than a matrix can have.
            Err(error) if reader.holds_tensors() => {
                parts.push(vec![format!("{error:#}")]);
                Ok(())
            }
            Err(error) => Err(error),
        };
        if let Err(error) = outcome {
            parts.push(vec![format!("damaged: {error:#}")]);
            self.damage.get_or_insert(error.context(place));
        }
        for (n, part) in parts.into_iter().enumerate() {
            let id = if n == 0 { id.clone() } else { format!("{id}#{}", n + 1) };
            self.rows.push([vec![id, class.clone()], part].concat());
        }
        Ok(())
    }

    /// Adds the cells of each matrix, and of each stretch of other text, to `parts`.
    fn describe(&mut self, mut payload: Payload, is_matrix: bool, parts: &mut Vec<Row>) -> Result<()> {
        while parts.is_empty() || !payload.is_spent() {
            match payload.next_shape().and_then(|shape| Ok((shape, payload.matrix::<f64>()?))) {
                Ok((shape, values)) => parts.push(self.statistics(shape, values)),
                Err(error) if is_matrix && parts.is_empty() => return Err(error),
                Err(_) => {
                    let bytes = payload.bytes(usize::MAX).map_or(0, <[u8]>::len);
                    parts.push(vec![format!("{bytes} bytes that are no matrix")]);
                }
            }
        }
        Ok(())
    }

    fn statistics(&mut self, [nrow, ncol]: [usize; 2], mut values: Vec<f64>) -> Row {
        values.retain(|x| x.is_finite());
        let (count, non_finite) = (values.len() as f64, nrow * ncol - values.len());
        self.numbers += nrow * ncol;
        self.non_finite += non_finite;
        let range = [f64::min, f64::max].map(|better| values.iter().copied().reduce(better));
        // In units of the largest magnitude, no sum or square can overflow.
        let unit = range.iter().flatten().fold(f64::MIN_POSITIVE, |unit, x| unit.max(x.abs()));
        let mean = values.iter().map(|x| x / unit).sum::<f64>() / count;
        let variance = values.iter().map(|x| (x / unit - mean).powi(2)).sum::<f64>() / count;
        let moments = [mean, variance.sqrt()].map(|x| (!values.is_empty()).then_some(x * unit));
        let figures = range.into_iter().chain(moments).map(|x| x.map_or("-".into(), figure));
        [format!("{nrow} x {ncol}")].into_iter().chain(figures).chain([non_finite.to_string()]).collect()
    }
}

/// A line for each part of a model's record that tells a user something.
fn summary(record: &Literal) -> String {
    let fields = |name| if let Literal::Table(fields) = record.field(name) { &fields[..] } else { &[] };
    let brief = |value: &Literal| match (value, value.to_text()) {
        (Literal::Table(entries), text) if text.len() > 60 => format!("{} entries", entries.len()),
        (Literal::Table(entries), _) if entries.iter().all(|(key, _)| matches!(key, Literal::Number(_))) => {
            entries.iter().map(|(_, item)| cell(item)).collect::<Vec<_>>().join(",")
        }
        _ => cell(value),
    };
    let pair = |(key, value): &(Literal, Literal)| format!("{} = {}", cell(key), brief(value));
    let later = record.field("later_settings");
    let lasting = fields("settings").iter().filter(|(key, _)| *later.field(&cell(key)) == Literal::Nil);
    let argument =
        |(_, word): &(_, Literal)| if *word == Literal::Boolean(false) { "(data)".into() } else { cell(word) };
    let parts: [(_, Vec<_>); 4] = [
        ("settings", lasting.chain(fields("later_settings")).map(pair).collect()),
        ("arguments", fields("arguments").iter().map(argument).collect()),
        ("remembers", fields("values").iter().map(pair).collect()),
        ("labels", fields("labels").iter().map(pair).collect()),
    ];
    let filled = parts.into_iter().filter(|(_, items)| !items.is_empty());
    filled.map(|(title, items)| format!("{title}: {}\n", items.join("; "))).collect()
}

/// Four significant digits.
fn figure(x: f64) -> String {
    let scientific = format!("{x:.3e}");
    let is_moderate = x == 0.0 || (1e-3..1e5).contains(&x.abs());
    scientific.parse::<f64>().ok().filter(|_| is_moderate).map_or(scientific, |rounded| rounded.to_string())
}

/// A value with nothing in it that could move the cursor.
fn cell(value: &Literal) -> String {
    match value {
        Literal::String(bytes) => String::from_utf8_lossy(bytes).escape_debug().collect(),
        Literal::Number(x) => x.to_string(),
        _ => String::from_utf8_lossy(&value.to_text()).into_owned(),
    }
}

fn table(rows: &[Row]) -> String {
    /// One long id must not widen every line.
    const WIDEST: usize = 60;
    let titles = TITLES.map(String::from).to_vec();
    let all = || [&titles].into_iter().chain(rows);
    let is_remark = |row: &Row, k: usize| k == 2 && row.len() < TITLES.len();
    let width = |k: usize| {
        let cells = all().filter(|row| !is_remark(row, k)).filter_map(|row| row.get(k));
        cells.map(|cell| cell.chars().count().min(WIDEST)).max().unwrap_or(0)
    };
    let (widths, mut text): ([usize; TITLES.len()], _) = (std::array::from_fn(width), String::new());
    for row in all() {
        for (k, (cell, width)) in row.iter().zip(widths).enumerate() {
            let _ = if k < 2 || is_remark(row, k) {
                write!(text, "{cell:<width$}  ")
            } else {
                write!(text, "{cell:>width$}  ")
            };
        }
        text.truncate(text.trim_end().len());
        text.push('\n');
    }
    text
}
