//! Opens the driver, cuBLAS, NVRTC and NCCL, also where pip and conda put them (docs/install.md).
//!
//! cudarc would take a toolkit's stub, or a version that the driver or the card cannot run. So all are opened here,
//! and cudarc gives them only its types.

mod places;

use std::cmp::Reverse;
use std::ffi::{CStr, c_void};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};

const OLDEST_MAJOR: u32 = 12;
pub const NEWEST_MAJOR: u32 = 13;

pub struct Wanted {
    pub title: &'static str,
    /// The file is `lib<stem>.so.<major>`.
    pub stem: &'static str,
    /// How the names start of the files beside it that it needs.
    pub companion: &'static str,
    /// Its name on PyPI without `nvidia-`, and with `_` for `-` its folder under CUDA 12.
    pub package: &'static str,
}

/// A library and its companions. One that is accepted is never closed.
pub struct Library {
    own: libloading::Library,
    _companions: Vec<libloading::Library>,
}

impl Library {
    fn open(file: &Path, companion: Option<&str>) -> Result<Self> {
        ensure!(!places::is_stub(file), "it is a toolkit's stub, which serves only the linker");
        // SAFETY: these are NVIDIA's libraries, from folders that the user controls.
        let open = |file: &Path| unsafe { libloading::Library::new(file) };
        let mut companions = Vec::new();
        if let Some((folder, companion)) = file.parent().zip(companion).filter(|_| file.is_absolute()) {
            // Not every build looks in its own folder. One that is already open is found by its name.
            let major = file.extension().unwrap_or_default().to_string_lossy();
            let files = places::starting_with(folder, &format!("{companion}.so.{major}"));
            companions.extend(files.iter().filter_map(|file| open(file).ok()));
        }
        Ok(Self { own: open(file)?, _companions: companions })
    }

    /// # Safety
    /// `F` must be the type of that function, and it must not be called once the library has been turned down.
    pub unsafe fn function<F: Copy>(&self, name: &str) -> Result<F> {
        // SAFETY: the caller's promise.
        unsafe { self.own.get::<F>(name) }.map(|symbol| *symbol).with_context(|| format!("it has no {name}"))
    }
}

/// The file that holds a function.
pub fn file_of(function: *const c_void) -> String {
    // SAFETY: all zeros is a valid `Dl_info`, and on success its name is a C string of the loader's.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        let found = libc::dladdr(function, &mut info) != 0 && !info.dli_fname.is_null();
        if found { CStr::from_ptr(info.dli_fname).to_string_lossy().into_owned() } else { "an unknown file".into() }
    }
}

/// The first of `files` that `bind` accepts and that `is_final` is content with, or else the first that it accepts.
/// The error is a remark on a file that was found but is unusable, or else empty.
fn choose<T>(
    files: Vec<PathBuf>,
    companion: Option<&str>,
    bind: impl Fn(&Library) -> Result<T>,
    is_final: impl Fn(&Path, &T) -> bool,
) -> Result<(T, &'static Library), String> {
    let (mut chosen, mut problem) = (None, String::new());
    for file in files {
        match Library::open(&file, companion).and_then(|library| Ok((bind(&library)?, library))) {
            Ok(found) if is_final(&file, &found.0) => {
                chosen = Some(found);
                break;
            }
            Ok(found) => chosen = chosen.or(Some(found)),
            Err(error) if file.is_absolute() => problem = format!(" ({} is unusable: {error:#})", file.display()),
            Err(_) => {}
        }
    }
    chosen.map(|(bound, library)| (bound, &*Box::leak(Box::new(library)))).ok_or(problem)
}

/// The first driver on the loader's path that `check` accepts. The error is as for [`choose`].
pub fn open_driver(check: impl Fn(&Library) -> Result<()>) -> Result<&'static Library, String> {
    let files = ["libcuda.so.1", "libcuda.so"].map(|name| places::on_loaders_path(&[name.into()])).concat();
    choose(files, None, check, |_, _| true).map(|(_, library)| library)
}

impl Wanted {
    /// The first library in `NERV_CUDA_LIBS` that `bind` accepts, or else the newest, up to the major version `newest`.
    pub fn find<T>(&self, newest: u32, bind: impl Fn(&Library) -> Result<T>) -> Result<T> {
        self.find_preferring(newest, bind, |_| true)
    }

    /// As [`Self::find`], but outside `NERV_CUDA_LIBS` a library that `suits` comes before any that does not.
    pub fn find_preferring<T>(
        &self,
        newest: u32,
        bind: impl Fn(&Library) -> Result<T>,
        suits: impl Fn(&T) -> bool,
    ) -> Result<T> {
        let Self { title, stem, companion, package } = self;
        let (named, mut others) = self.candidates((OLDEST_MAJOR..=newest).rev());
        others.sort_by_cached_key(|file| Reverse(places::version_of(file, package, companion)));
        let is_final = |file: &Path, bound: &T| named.iter().any(|other| other == file) || suits(bound);
        let chosen = choose([named.clone(), others].concat(), Some(companion), bind, is_final);
        let (versions, suffix) = match newest {
            OLDEST_MAJOR => ("12, the version that this driver and GPU can run,", "-cu12"),
            _ => ("12 or 13", ""),
        };
        chosen.map(|(bound, _)| bound).map_err(|problem| {
            anyhow!(
                "{title} {versions} was not found{problem}; install nerv's wheel with its extra [cuda{newest}], \
                 run `pip install nvidia-{package}{suffix}`, or name the folder of lib{stem}.so.{newest} \
                 in NERV_CUDA_LIBS"
            )
        })
    }

    /// The first that `bind` accepts, for a library whose version does not tell which CUDA it needs. The error is as
    /// for [`choose`].
    pub fn first<T>(&self, major: u32, bind: impl Fn(&Library) -> Result<T>) -> Result<T, String> {
        let (named, others) = self.candidates([major].into_iter());
        choose([named, others].concat(), Some(self.companion), bind, |_, _| true).map(|(bound, _)| bound)
    }

    /// The files in `NERV_CUDA_LIBS`, and all others.
    fn candidates(&self, majors: impl Iterator<Item = u32>) -> (Vec<PathBuf>, Vec<PathBuf>) {
        let names: Vec<_> = majors.map(|major| format!("lib{}.so.{major}", self.stem)).collect();
        let installed = places::files_in(places::installed_folders(self.package), &names);
        let named = places::files_in(places::paths_in("NERV_CUDA_LIBS"), &names);
        (named, [places::on_loaders_path(&names), installed].concat())
    }
}
