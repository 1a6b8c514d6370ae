//! A file that replaces its destination in one step, or not at all.
//!
//! The crate `atomic-write-file` cannot keep the promises of docs/files.md. It hides the name of a named draft, which
//! a signal must remove. It keeps the group only together with the owner. And it links and renames in one call, so an
//! archive could be in its place before its scp turned out to have no room for a name.
//!
//! The old file's mode is kept, and its owner and group where the user may set them. A symbolic link is followed and
//! stays a link. Other hard links keep the old contents.

mod commits;
pub mod reads;

use std::ffi::CString;
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Seek};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use commits::{DraftName, uninterrupted};
pub use commits::{forbid_commits, has_default_action};
use reads::StandIn;
use tempfile::TempPath;

/// The kernel's own limit on a chain of symbolic links.
const MAX_LINKS: usize = 40;
/// What `fopen` asks for. The umask then narrows it.
const NEW_FILE_MODE: u32 = 0o666;

/// Dropping it leaves the destination as it was.
pub struct AtomicFile {
    file: File,
    destination: PathBuf,
    draft: Draft,
    stand_in: Option<StandIn>,
}

enum Draft {
    /// In the destination's folder but without a name, so even a killed process leaves nothing behind.
    Nameless,
    /// Where the file system has no nameless files.
    Named(DraftName),
    /// The destination is a pipe or a device, which must be written to, not replaced.
    Spooled,
    /// It has been put in its place, and may still grow there.
    Placed,
}

impl AtomicFile {
    fn new(file: File, destination: PathBuf, draft: Draft) -> Self {
        Self { file, destination, draft, stand_in: None }
    }

    pub fn create(path: &Path) -> Result<Self> {
        if let Ok(existing) = fs::metadata(path) {
            ensure!(!existing.is_dir(), "it is a folder");
            // Renaming would succeed on a read-only file, whose owner meant to protect it.
            // SAFETY: the argument is a C string.
            succeeded(unsafe { libc::access(c_path(path)?.as_ptr(), libc::W_OK) })?;
            if is_stream(path) {
                let destination = std::path::absolute(path)?;
                return Ok(Self::new(tempfile::tempfile()?, destination, Draft::Spooled));
            }
        }
        let destination = resolve(path)?;
        let folder = folder_of(&destination);
        match nameless(folder) {
            Ok(file) => return Ok(Self::new(file, destination, Draft::Nameless)),
            // A named draft would fail too, with its own name in the error.
            Err(error) if matches!(error.raw_os_error(), Some(libc::EMFILE | libc::EACCES | libc::EROFS)) => {
                bail!(error)
            }
            Err(_) => {}
        }
        let mode = fs::metadata(&destination).map_or(Permissions::from_mode(NEW_FILE_MODE), |old| old.permissions());
        let (file, name) = draft_names().permissions(mode).tempfile_in(folder)?.into_parts();
        Ok(Self::new(file, destination, Draft::Named(DraftName::new(name))))
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    pub fn destination(&self) -> &Path {
        &self.destination
    }

    /// A folder for scratch files that are as large as this one.
    pub fn scratch_folder(&self) -> PathBuf {
        if matches!(self.draft, Draft::Spooled) { std::env::temp_dir() } else { folder_of(&self.destination).into() }
    }

    /// From now on, the readers of this process get the draft when they open the destination.
    pub fn show_to_readers(&mut self) {
        self.stand_in = self.stand_in.take().or_else(|| match &self.draft {
            Draft::Named(name) => Some(StandIn::new(&self.destination, name.path().into())),
            Draft::Nameless => Some(StandIn::new(&self.destination, descriptor_path(&self.file))),
            Draft::Spooled | Draft::Placed => None,
        });
    }

    pub fn commit(mut self) -> Result<()> {
        Self::commit_all(&mut [&mut self])
    }

    /// For files that belong together. None replaces its destination before all are on the disk and have names.
    /// Whatever is written afterwards goes straight into the files in their places.
    pub fn commit_all(files: &mut [&mut Self]) -> Result<()> {
        files.iter_mut().try_for_each(|file| file.flush())?;
        uninterrupted(|| {
            let links = files.iter().map(|file| file.link_if_nameless()).collect::<io::Result<Vec<_>>>()?;
            files.iter_mut().zip(links).try_for_each(|(file, link)| file.rename(link))
        })?;
        for file in files {
            file.draft = Draft::Placed;
            StandIn::withdraw_all(&file.destination);
            // The file is whole either way; this only makes the new one the one that survives a power cut.
            let _ = File::open(folder_of(&file.destination)).and_then(|folder| folder.sync_all());
        }
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        if matches!(self.draft, Draft::Spooled) {
            self.file.rewind()?;
            return io::copy(&mut self.file, &mut open_stream(&self.destination)?).map(drop);
        }
        if let Ok(old) = fs::metadata(&self.destination) {
            // Only root may give a file away, and some file systems have no modes. Neither should cost the model.
            let _ = std::os::unix::fs::fchown(&self.file, Some(old.uid()), None);
            let _ = std::os::unix::fs::fchown(&self.file, None, Some(old.gid()));
            let _ = self.file.set_permissions(old.permissions());
        }
        // Without this, a power cut could keep the new name and lose the contents.
        self.file.sync_all()
    }

    fn link_if_nameless(&self) -> io::Result<Option<TempPath>> {
        let Draft::Nameless = self.draft else { return Ok(None) };
        let named = draft_names().make_in(folder_of(&self.destination), |name| link(&self.file, name))?;
        Ok(Some(named.into_temp_path()))
    }

    fn rename(&mut self, link: Option<TempPath>) -> io::Result<()> {
        if let Draft::Named(name) = &mut self.draft {
            fs::rename(name.path(), &self.destination)?;
            name.disown();
        }
        link.map_or(Ok(()), |link| link.persist(&self.destination).map_err(|failure| failure.error))
    }
}

/// Whether `path` must be written to rather than replaced: it is a pipe, a device, or one of our own descriptors. The
/// file behind `/dev/stdout` may be one that the user appends to.
pub fn is_stream(path: &Path) -> bool {
    let descriptors = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc/self/fd"];
    path.metadata().is_ok_and(|found| !found.is_file() || descriptors.iter().any(|name| path.starts_with(name)))
}

pub fn open_stream(path: &Path) -> io::Result<File> {
    File::options().append(true).open(path)
}

/// The absolute name of the file that writing to `path` would reach, whether or not it exists.
pub fn resolve(path: &Path) -> Result<PathBuf> {
    ensure!(!path.as_os_str().as_bytes().ends_with(b"/"), "the name is that of a folder");
    let mut path = std::path::absolute(path)?;
    for _ in 0..MAX_LINKS {
        let Some(name) = path.file_name() else { bail!("the name is that of a folder") };
        let folder = folder_of(&path).canonicalize()?;
        match fs::read_link(&path) {
            Ok(target) => path = folder.join(target),
            Err(error) if error.kind() == ErrorKind::InvalidFilename => return Err(error.into()),
            Err(_) => return Ok(folder.join(name)),
        }
    }
    bail!("its symbolic links form a loop")
}

fn folder_of(absolute: &Path) -> &Path {
    absolute.parent().unwrap_or(absolute)
}

fn draft_names() -> tempfile::Builder<'static, 'static> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(".nerv-").suffix(".part");
    builder
}

fn descriptor_path(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

fn nameless(folder: &Path) -> io::Result<File> {
    #[cfg(target_os = "linux")]
    const FLAGS: i32 = libc::O_TMPFILE;
    // Elsewhere, opening a folder for writing fails, which selects a named draft.
    #[cfg(not(target_os = "linux"))]
    const FLAGS: i32 = 0;
    let file = File::options().write(true).mode(NEW_FILE_MODE).custom_flags(FLAGS).open(folder)?;
    // `link` needs /proc, and must not find that out after all is written.
    fs::metadata(descriptor_path(&file))?;
    Ok(file)
}

fn link(file: &File, name: &Path) -> io::Result<()> {
    let (from, to) = (c_path(&descriptor_path(file))?, c_path(name)?);
    // SAFETY: both are C strings.
    succeeded(unsafe {
        libc::linkat(libc::AT_FDCWD, from.as_ptr(), libc::AT_FDCWD, to.as_ptr(), libc::AT_SYMLINK_FOLLOW)
    })
}

fn c_path(path: &Path) -> io::Result<CString> {
    Ok(CString::new(path.as_os_str().as_bytes())?)
}

fn succeeded(status: i32) -> io::Result<()> {
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
