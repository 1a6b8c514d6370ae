//! A model file in either format: a list of objects, each with a header and a payload.

use std::io::{Read, Write};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::array::Array;
use super::atomic::AtomicFile;
use super::literal::Literal;
use super::payload::{Payload, print_matrix};
use super::{Input, chunk, quote, state_dict, tensors};

/// A table with an `id` (a string or a number), a `type` (a string), and perhaps `info`.
#[derive(Clone)]
pub struct Header(Literal);

impl Header {
    pub fn new(id: &str, class: &str, info: Literal) -> Self {
        Self(Literal::Table(vec![("id".into(), id.into()), ("type".into(), class.into()), ("info".into(), info)]))
    }

    pub fn parse(text: &[u8]) -> Result<Self> {
        let header = Self(Literal::parse(text).with_context(|| format!("its table {}", quote(text)))?);
        let has_id = matches!(header.0.field("id"), Literal::String(_))
            || matches!(header.0.field("id"), Literal::Number(x) if !x.is_nan());
        ensure!(has_id, "its table {} has no id", quote(text));
        ensure!(matches!(header.0.field("type"), Literal::String(_)), "the table of {} has no type", header.name());
        Ok(header)
    }

    pub fn table(&self) -> &Literal {
        &self.0
    }

    /// The id, as an error shows it.
    pub fn name(&self) -> String {
        match self.0.field("id") {
            Literal::String(id) => quote(id),
            Literal::Number(id) => id.to_string(),
            _ => unreachable!("a header has an id"),
        }
    }
}

pub struct Entry {
    pub header: Header,
    /// For errors, as in `chunk "w" at byte 142`.
    pub place: String,
}

fn is_safetensors(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("safetensors"))
}

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Chunks,
    Safetensors,
}

impl Format {
    pub fn named_by(path: &Path) -> Self {
        if is_safetensors(path) { Self::Safetensors } else { Self::Chunks }
    }
}

enum Location {
    Chunk(chunk::ByteRange),
    Tensors(tensors::Pieces),
}

pub struct Reader {
    input: Box<dyn Input>,
    entries: Vec<(Entry, Location)>,
}

impl Reader {
    /// The first bytes tell the format. `name` only decides which format a damaged file is reported as.
    pub fn new(mut input: Box<dyn Input>, name: &Path) -> Result<Self> {
        let mut start = Vec::new();
        input.by_ref().take(9).read_to_end(&mut start)?;
        state_dict::refuse_pickle(&start)?;
        let entries = if tensors::recognise(&start) || is_safetensors(name) && !start.starts_with(b"[0") {
            tensors::index(&mut input)?.into_iter().map(|(entry, at)| (entry, Location::Tensors(at))).collect()
        } else {
            chunk::index(&mut input)?.into_iter().map(|(entry, at)| (entry, Location::Chunk(at))).collect()
        };
        Ok(Self { input, entries })
    }

    /// Whether it is a safetensors file with anything in it.
    pub fn holds_tensors(&self) -> bool {
        matches!(self.entries.first(), Some((_, Location::Tensors(_))))
    }

    pub fn entries(&self) -> impl ExactSizeIterator<Item = &Entry> {
        self.entries.iter().map(|(entry, _)| entry)
    }

    pub fn entry(&self, k: usize) -> Result<&Entry> {
        Ok(&self.entries.get(k).context("there is no such object")?.0)
    }

    pub fn payload(&mut self, k: usize) -> Result<Payload> {
        match &self.entries.get(k).context("there is no such object")?.1 {
            Location::Chunk(range) => range.read(&mut self.input),
            Location::Tensors(pieces) => pieces.read(&mut self.input),
        }
    }
}

/// Takes objects one by one: `begin`, any text and matrices, and then `end` or `cancel`.
pub struct Writer {
    draft: AtomicFile,
    /// For safetensors, whose header comes first and needs them all. Chunks go straight to the draft.
    objects: Option<Vec<tensors::Object>>,
    spool: tensors::Spool,
    open: Option<Open>,
    /// Why the draft cannot be trusted. A recipe may catch an error and go on, and must not get half a file for it.
    failure: Option<String>,
}

enum Open {
    /// Where it starts, and text that is not yet in the file.
    Chunk(u64, Vec<u8>),
    Object(tensors::Object),
}

impl Writer {
    /// The name's extension chooses the format.
    pub fn create(path: &Path) -> Result<Self> {
        Self::create_as(path, Format::named_by(path))
    }

    pub fn create_as(path: &Path, format: Format) -> Result<Self> {
        let objects = (format == Format::Safetensors).then(Vec::new);
        let draft = AtomicFile::create(path)?;
        Ok(Self { spool: tensors::Spool::new(&draft.scratch_folder()), draft, objects, open: None, failure: None })
    }

    pub fn destination(&self) -> &Path {
        self.draft.destination()
    }

    /// `table` is the header as Lua text on one line, and `info` the text of that one field.
    pub fn begin(&mut self, table: &[u8], info: Option<&[u8]>) -> Result<()> {
        ensure!(self.open.is_none(), "another chunk is being written");
        // What could not be read back is refused now, while the recipe can still do something about it.
        let header = Header::parse(table)?;
        ensure!(!table.contains(&b'\n'), "its table must be on one line");
        self.open = Some(match self.objects {
            Some(_) => Open::Object(tensors::Object::new(&header, info)?),
            None => Open::Chunk(self.attempt(|draft, _| chunk::begin(draft.file(), table))?, Vec::new()),
        });
        Ok(())
    }

    pub fn text(&mut self, more: &[u8]) -> Result<()> {
        const HELD: usize = 1 << 16;
        match self.open.as_mut().context("no chunk is being written")? {
            Open::Chunk(_, text) => {
                text.extend_from_slice(more);
                return if text.len() < HELD { Ok(()) } else { self.flush() };
            }
            Open::Object(object) => object.add_text(more),
        }
        Ok(())
    }

    pub fn matrix(&mut self, array: Array) -> Result<()> {
        if let Open::Object(object) = self.open.as_mut().context("no chunk is being written")? {
            let stored = self.spool.store(&array).inspect_err(|error| self.failure = Some(error.to_string()));
            object.add_tensor(stored?);
            return Ok(());
        }
        self.flush()?;
        self.attempt(|draft, _| Ok(print_matrix(&array, &mut draft.file())?))
    }

    pub fn end(&mut self) -> Result<()> {
        self.flush()?;
        match self.open.take().context("no chunk is being written")? {
            Open::Chunk(start, _) => self.attempt(|draft, _| Ok(chunk::end(draft.file(), start)?)),
            Open::Object(object) => {
                self.objects.get_or_insert_default().push(object);
                Ok(())
            }
        }
    }

    /// Leaves out the object that is being written.
    pub fn cancel(&mut self) {
        if let Some(Open::Chunk(start, _)) = self.open.take() {
            // A failure is remembered, and `commit` reports it.
            let _ = self.attempt(|draft, _| Ok(chunk::cancel(draft.file(), start)?));
        }
    }

    pub fn commit(mut self) -> Result<()> {
        self.attempt(|_, open| if open.is_some() { bail!("a chunk is still being written") } else { Ok(()) })?;
        if let Some(objects) = &self.objects {
            tensors::write(objects, &mut self.spool, &mut self.draft.file())?;
        }
        self.draft.commit()
    }

    fn flush(&mut self) -> Result<()> {
        self.attempt(|draft, open| match open {
            Some(Open::Chunk(_, text)) => Ok(draft.file().write_all(&std::mem::take(text))?),
            _ => Ok(()),
        })
    }

    fn attempt<T>(&mut self, step: impl FnOnce(&AtomicFile, &mut Option<Open>) -> Result<T>) -> Result<T> {
        if let Some(failure) = &self.failure {
            bail!("an earlier write failed: {failure}");
        }
        step(&self.draft, &mut self.open).inspect_err(|error| self.failure = Some(format!("{error:#}")))
    }
}
