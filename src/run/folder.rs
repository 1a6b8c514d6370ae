//! A run's folder. Each file appears whole or not at all, and writing the state is what finishes an epoch. The best
//! model and the reports follow from the state, so resuming mends whatever a crash has left half done.

use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::checksums::{self, Checksums, Moment};
use super::record::{self, Record};
use super::reports::{CURVE, METRICS, Reports};
use crate::formats::atomic::AtomicFile;

pub const STATE: &str = "state.safetensors";
/// The save from within an epoch.
pub const PARTIAL_STATE: &str = "partial.safetensors";
pub const CONFIG: &str = "config.lua";
pub const LOG: &str = "log";
const BEST: &str = "best.nerv";
pub(super) const LOCK: &str = "lock";
const CODE: &str = "code";

/// Where a run keeps the Lua file that has this checksum.
pub fn code_copy(folder: &Path, digest: &str) -> PathBuf {
    folder.join(CODE).join(format!("{digest}.lua"))
}

/// Holds the folder's lock, which the system lifts when the process ends in any way.
pub struct Folder {
    path: PathBuf,
    _lock: File,
    pub reports: Reports,
    /// It is opened once the state has told how far the run has come.
    checksums: Option<Checksums>,
    /// The epochs whose models are in the folder.
    models: BTreeSet<usize>,
}

fn lock(path: &Path) -> Result<File> {
    let file = File::options().create(true).append(true).open(path.join(LOCK))?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => bail!("another run is using it"),
        // Some cluster file systems have no locks, and must still hold runs.
        Err(TryLockError::Error(error)) => crate::say!("[nerv] cannot lock {}: {error}", path.display()),
        Ok(()) => {}
    }
    Ok(file)
}

/// The model of an epoch. That of epoch 0 is kept only while it is the best.
pub fn model_name(epoch: usize) -> String {
    if epoch == 0 { BEST.into() } else { format!("epoch_{epoch:03}.nerv") }
}

fn epoch_of_model(name: &str) -> Option<usize> {
    let epoch = name.strip_prefix("epoch_")?.strip_suffix(".nerv")?.parse().ok()?;
    (model_name(epoch) == name).then_some(epoch)
}

fn names_in(folder: &Path) -> Result<Vec<String>> {
    folder.read_dir()?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
}

/// Puts `contents` at `path` in one step.
pub fn replace(path: &Path, mut contents: impl Read) -> Result<()> {
    let mut write = || {
        let draft = AtomicFile::create(path)?;
        io::copy(&mut contents, &mut draft.file())?;
        draft.commit()
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// Makes a folder that no other process has, though several may start within one second, and returns its name.
pub fn claim(stem: &str) -> Result<String> {
    let mut name = stem.to_owned();
    for attempt in 2.. {
        match fs::create_dir(&name) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => name = format!("{stem}_{attempt}"),
            Err(error) => bail!("cannot make the folder {name}: {error}; name another with --dir"),
            Ok(()) => break,
        }
    }
    Ok(name)
}

/// Fails unless a new run may take `path`. One that never finished its first validation has nothing to lose.
pub fn expect_free(path: &Path, config: &Path) -> Result<()> {
    let check = || {
        if path.join(LOCK).exists() {
            lock(path)?;
        }
        expect_no_run(path, config)
    };
    check().with_context(|| format!("cannot start a run in {}", path.display()))
}

fn expect_no_run(path: &Path, config: &Path) -> Result<()> {
    if !path.exists() {
        return Ok(());
    }
    let names = names_in(path)?;
    let has = |name: &str| names.iter().any(|other| other == name);
    let model = names.iter().find(|name| name.starts_with("epoch_") && name.ends_with(".nerv"));
    if has(record::NAME) && (has(STATE) || has(METRICS) || model.is_some()) {
        bail!("it holds a run already; go on with `nerv train --resume {}`, or name another folder", path.display());
    }
    let has_other_config = has(CONFIG) && fs::read(path.join(CONFIG)).ok() != fs::read(config).ok();
    let ours = [STATE, BEST, LOG, METRICS, CURVE, checksums::NAME].into_iter().find(|name| has(name));
    match ours.or(model.map(String::as_str)).or(has_other_config.then_some(CONFIG)) {
        Some(name) if !has(record::NAME) => bail!("the run would replace its file {name}"),
        _ => Ok(()),
    }
}

impl Folder {
    fn take(path: &Path) -> Result<Self> {
        let (_lock, path) = (lock(path)?, path.to_owned());
        let models = names_in(&path)?.iter().filter_map(|name| epoch_of_model(name)).collect();
        Ok(Self { _lock, reports: Reports::new(&path), checksums: None, models, path })
    }

    pub fn create(path: &Path, mut record: Record) -> Result<Self> {
        let mut create = || {
            fs::create_dir_all(path)?;
            let mut folder = Self::take(path)?;
            expect_no_run(path, Path::new(&record.config[0]))?;
            record.move_to(path)?;
            folder.write_record(&record)?;
            folder.copy_config(&record)?;
            folder.copy_code(&record)?;
            folder.checksums = Some(Checksums::open(path, 0)?);
            anyhow::Ok(folder)
        };
        create().with_context(|| format!("cannot start a run in {}", path.display()))
    }

    pub fn reopen(path: &Path, record: &Record) -> Result<Self> {
        let reopen = || {
            let folder = Self::take(path)?;
            // Only SIGKILL or a crash leaves a draft.
            for name in names_in(path)?.iter().filter(|name| name.starts_with(".nerv-") && name.ends_with(".part")) {
                let _ = fs::remove_file(path.join(name));
            }
            record.expect_unchanged(&path.join(CONFIG))?;
            if !path.join(CONFIG).exists() {
                folder.copy_config(record)?;
            }
            let has_trained = path.join(METRICS).exists();
            ensure!(path.join(STATE).exists() || !has_trained, "its {STATE} is missing");
            Ok(folder)
        };
        reopen().with_context(|| format!("cannot resume {}", path.display()))
    }

    pub fn write_record(&self, record: &Record) -> Result<()> {
        replace(&self.path.join(record::NAME), (serde_json::to_string_pretty(record)? + "\n").as_bytes())
    }

    fn copy_config(&self, record: &Record) -> Result<()> {
        let config = &record.config[0];
        replace(&self.path.join(CONFIG), &fs::read(config).with_context(|| format!("cannot read {config}"))?[..])
    }

    /// With these copies the run's model can be built where the config's other files are missing.
    fn copy_code(&self, record: &Record) -> Result<()> {
        for (path, digest) in record.files.iter().filter(|(path, _)| **path != record.config[0]) {
            fs::create_dir_all(self.path.join(CODE))?;
            replace(
                &code_copy(&self.path, digest),
                &fs::read(path).with_context(|| format!("cannot read {path}"))?[..],
            )?;
        }
        Ok(())
    }

    /// Makes `best.nerv` a copy of that epoch's model, unless the user has removed the model.
    pub fn keep_as_best(&self, epoch: usize) -> Result<()> {
        let model = self.path.join(model_name(epoch));
        if epoch == 0 || !model.exists() && self.path.join(BEST).exists() {
            return Ok(());
        }
        replace(&self.path.join(BEST), File::open(&model).with_context(|| format!("cannot read {}", model.display()))?)
    }

    /// Removes all but the `count` latest models, of which the last is that of `epoch`. `best.nerv` stays.
    pub fn keep_latest(&mut self, epoch: usize, count: usize) -> Result<()> {
        // A later model is from an epoch that was never finished.
        self.models.split_off(&epoch);
        if epoch > 0 && self.path.join(model_name(epoch)).exists() {
            self.models.insert(epoch);
        }
        while self.models.len() > count {
            let model = self.path.join(self.models.pop_first().map(model_name).unwrap_or_default());
            match fs::remove_file(&model) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => {
                    bail!("cannot remove {}: {error}", model.display())
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Checks the data that the first `epochs` have read, counting epoch 0.
    pub fn open_checksums(&mut self, epochs: usize) -> Result<()> {
        self.checksums.insert(Checksums::open(&self.path, epochs)?).expect_unchanged(false)
    }

    pub fn checksums(&mut self) -> Result<&mut Checksums> {
        self.checksums.as_mut().context("the checksums have not been opened")
    }

    /// A recipe may look at the run's own files, but those are no data.
    pub fn add_data(&mut self, paths: Vec<PathBuf>, moment: Moment) -> Result<()> {
        let home = self.path.canonicalize()?;
        let is_own = |path: &Path| {
            let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
            let own = [STATE, PARTIAL_STATE, CONFIG, LOG, BEST, METRICS, CURVE, record::NAME, checksums::NAME];
            (own.contains(&name) || epoch_of_model(name).is_some())
                && path.canonicalize().is_ok_and(|path| path.parent() == Some(&home))
        };
        self.checksums()?.add(paths.into_iter().filter(|path| !is_own(path)), moment)
    }
}
