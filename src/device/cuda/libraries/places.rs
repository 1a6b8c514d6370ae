//! Lists the files that may be one of NVIDIA's libraries, and tells their versions, without opening any.
//!
//! Opening has effects that closing may not undo. The first `libcublasLt.so.12` that is loaded serves every later
//! cuBLAS, and a toolkit's stub takes the name of the real library in the same way.

use std::env;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::NEWEST_MAJOR;

/// The files of those names in each folder in turn.
pub fn files_in(folders: Vec<PathBuf>, names: &[String]) -> Vec<PathBuf> {
    let files = folders.iter().flat_map(|folder| names.iter().map(|name| folder.join(name)));
    files.filter(|file| file.exists()).collect()
}

/// A toolkit has a `stubs` folder of libraries that serve only the linker.
pub fn is_stub(file: &Path) -> bool {
    file.is_absolute() && file.canonicalize().is_ok_and(|real| real.parent().is_some_and(|at| at.ends_with("stubs")))
}

/// The files that the loader would try for those names. A bare name leaves the choice among the system's folders to
/// the loader, and is given only if that cannot lead to a stub.
pub fn on_loaders_path(names: &[String]) -> Vec<PathBuf> {
    let listed = files_in(paths_in("LD_LIBRARY_PATH"), names);
    // The cache of ldconfig holds its paths as C strings.
    let cache = fs::read("/etc/ld.so.cache").unwrap_or_default();
    let paths = cache.split(|&byte| byte == 0).map(|text| Path::new(OsStr::from_bytes(text)));
    let is_wanted = |path: &&Path| path.is_absolute() && names.iter().any(|name| path.ends_with(name));
    let cached: Vec<PathBuf> = paths.filter(is_wanted).map(Path::to_owned).collect();
    let is_hidden = |name: &&String| listed.iter().chain(&cached).any(|file| file.ends_with(name) && is_stub(file));
    let bare = names.iter().filter(|name| !is_hidden(name)).map(PathBuf::from).collect();
    [listed, bare, cached].concat()
}

/// Where pip, conda and the toolkits put `package`.
///
/// The prefix that holds nerv comes first, as the extras of its wheel are there. On Linux, `current_exe` is the file
/// itself and not a link to it, such as pipx makes.
pub fn installed_folders(package: &str) -> Vec<PathBuf> {
    let above_bin = |bin: &Path| bin.parent().map(Path::to_owned);
    let pythons = paths_in("PATH").into_iter().filter(|bin| bin.join("python3").exists());
    let own = env::current_exe().ok().and_then(|program| above_bin(program.parent()?));
    let mut prefixes = Vec::from_iter(own.clone());
    prefixes.extend(["VIRTUAL_ENV", "CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH"].map(paths_in).concat());
    prefixes.extend(pythons.filter_map(|bin| above_bin(&bin)));
    prefixes.extend(env::home_dir().map(|home| home.join(".local")));
    prefixes.extend(["/usr/local/cuda", "/opt/cuda", "/usr/local", "/usr"].map(PathBuf::from));

    let wheels = |packages: PathBuf| {
        [format!("cu{NEWEST_MAJOR}"), package.replace('-', "_")]
            .map(|name| packages.join("nvidia").join(name).join("lib"))
    };
    // `pip install --target` puts packages straight into the prefix.
    let mut folders: Vec<PathBuf> = own.into_iter().chain(paths_in("PYTHONPATH")).flat_map(wheels).collect();
    for lib in prefixes.iter().flat_map(|prefix| [prefix.join("lib"), prefix.join("lib64")]) {
        for python in starting_with(&lib, "python3") {
            folders.extend(["site-packages", "dist-packages"].into_iter().flat_map(|name| wheels(python.join(name))));
        }
        folders.push(lib);
    }
    folders
}

/// The fullest version that names give for `file`, such as `[12, 4, 5, 8]`. It is empty for a bare name.
///
/// A toolkit links `libcublas.so.12` to `libcublas.so.12.4.5.8`. A wheel has its version in the name of its
/// `dist-info` folder. NVRTC always has one in the name of its `companion`, as in `libnvrtc-builtins.so.12.4`.
pub fn version_of(file: &Path, package: &str, companion: &str) -> Vec<u32> {
    let Some(real) = file.canonicalize().ok().filter(|_| file.is_absolute()) else { return Vec::new() };
    let numbers_after = |path: &Path, mark: &str| -> Vec<u32> {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        name.split_once(mark).unwrap_or_default().1.split('.').map_while(|number| number.parse().ok()).collect()
    };
    let (own, major) = (numbers_after(&real, ".so."), numbers_after(file, ".so."));
    if own.len() > 1 {
        return own;
    }
    // A wheel's library is PACKAGES/nvidia/NAME/lib/FILE.
    let wheel = format!("nvidia_{}", package.replace('-', "_"));
    let wheels = real.ancestors().nth(4).map(|packages| starting_with(packages, &wheel)).unwrap_or_default();
    let companions = real.parent().map(|folder| starting_with(folder, companion)).unwrap_or_default();
    let of_wheels = wheels.iter().map(|folder| numbers_after(folder, "-"));
    let told = of_wheels.chain(companions.iter().map(|other| numbers_after(other, ".so.")));
    told.filter(|version| version.starts_with(&major)).max().unwrap_or(major)
}

pub fn paths_in(variable: &str) -> Vec<PathBuf> {
    let value = env::var_os(variable).unwrap_or_default();
    env::split_paths(&value).filter_map(|path| std::path::absolute(path).ok()).collect()
}

pub fn starting_with(folder: &Path, start: &str) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let named = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(start));
    let mut paths: Vec<_> = named.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}
