//! What a run's folder tells of its settings and its results, for `nerv compare`. No code of the run's is executed, and
//! the run may still be going.

use std::collections::BTreeMap;
use std::fs::{File, TryLockError};
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::folder::{LOCK, STATE};
use super::history::{Epoch, History};
use super::record::Record;
use super::reports::METRICS;
use super::settings::SETTINGS;
use crate::formats::literal::Literal;
use crate::formats::model::Reader;
use crate::formats::{self, text};

/// What nerv fills in beside the defaults of [`SETTINGS`]. Folders of version 2 do not record these.
const IMPLIED: [(&str, &str); 3] =
    [("cur_iter", "1"), ("cumat_tname", "nerv.CuMatrixFloat"), ("mmat_tname", "nerv.MMatrixFloat")];

pub struct Outline {
    pub record: Record,
    /// `gconf` as the run began or was last resumed.
    pub settings: BTreeMap<String, String>,
    /// Otherwise `settings` has only those of the command line.
    pub has_all_settings: bool,
    /// The values within `gconf`'s tables, by names such as `encoder.layers`. Earlier releases have not recorded them.
    pub nested_settings: Option<BTreeMap<String, String>>,
    pub history: History,
    best_epoch: Option<usize>,
    pub processes: Option<usize>,
    pub status: &'static str,
    /// What could not be read.
    pub problems: Vec<String>,
}

impl Outline {
    pub fn read(folder: &Path) -> Result<Self> {
        let (record, is_running, mut problems) = (Record::read(folder)?, is_locked(folder), Vec::new());
        // An epoch reaches the state first and the metrics second, so a state that is read last is not behind.
        let mut epochs = BTreeMap::new();
        problems.extend(read_metrics(folder, &mut epochs).err().map(|error| format!("{METRICS}: {error:#}")));
        let state = read_state(folder).unwrap_or_else(|error| {
            problems.push(format!("{STATE}: {error:#}"));
            Value::Null
        });
        let schedule = &state["schedule"];
        let lines = entries(&state["lines"]).chain(entries(&state["history"])).map(|(_, line)| line);
        for epoch in lines.chain([&schedule["best_line"]]).filter_map(|line| parse_epoch(line.clone()).ok()) {
            epochs.entry(epoch.epoch).or_insert(epoch);
        }
        let has_all_settings = state["making"]["settings"].is_object();
        let settings = if has_all_settings { recorded_settings(&state) } else { given_settings(&record) };
        let status = if is_running { "running" } else { status(&state, &settings, &epochs) };
        let best_epoch = schedule["best_epoch"].as_u64().map(|epoch| epoch as usize);
        let processes = state["ranks"].as_object().map(|ranks| ranks.len());
        let nested_settings = state["making"].get("nested").map(|table| texts(table).collect());
        let history = History(epochs.into_values().collect());
        Ok(Self {
            record,
            settings,
            has_all_settings,
            nested_settings,
            history,
            best_epoch,
            processes,
            status,
            problems,
        })
    }

    /// The epoch of `best.nerv`. If the state is gone, it is the accepted one with the best validation.
    pub fn best(&self) -> Option<&Epoch> {
        let mut accepted = self.history.0.iter().filter(|epoch| epoch.accepted);
        if let Some(best) = self.best_epoch {
            return accepted.find(|epoch| epoch.epoch == best);
        }
        let cost =
            |epoch: &Epoch| epoch.validate.map_or(f64::INFINITY, |x| if epoch.metric == "accuracy" { -x } else { x });
        accepted.min_by(|a, b| cost(a).total_cmp(&cost(b)))
    }

    /// The checksum of each Lua file that the config ran, by its path. The config itself comes first.
    pub fn code(&self) -> impl Iterator<Item = (&String, &String)> {
        let (files, config) = (&self.record.files, &self.record.config[0]);
        // Version 1 lists data files too.
        let others = files.iter().filter(move |(path, _)| *path != config && path.ends_with(".lua"));
        files.get_key_value(config).into_iter().chain(others)
    }
}

fn is_locked(folder: &Path) -> bool {
    File::open(folder.join(LOCK)).is_ok_and(|lock| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

fn parse_epoch(line: Value) -> Result<Epoch> {
    let epoch: Epoch = serde_json::from_value(line)?;
    ensure!(u32::try_from(epoch.epoch).is_ok(), "no run has so many epochs");
    Ok(epoch)
}

/// Takes all the lines that are whole, even if it then fails for a damaged one.
fn read_metrics(folder: &Path, epochs: &mut BTreeMap<usize, Epoch>) -> Result<()> {
    let (path, mut bytes, mut damaged) = (folder.join(METRICS), Vec::new(), None);
    if path.exists() {
        text::decode(formats::open(&path)?).read_to_end(&mut bytes)?;
    }
    for (line, number) in bytes.split_inclusive(|&byte| byte == b'\n').zip(1..) {
        match serde_json::from_slice(line).map_err(Into::into).and_then(parse_epoch) {
            Ok(epoch) => _ = epochs.insert(epoch.epoch, epoch),
            // The run may be writing its last line.
            Err(_) if line.trim_ascii().is_empty() || !line.ends_with(b"\n") => {}
            Err(_) => damaged = damaged.or(Some(number)),
        }
    }
    damaged.map_or(Ok(()), |number: usize| Err(anyhow::anyhow!("line {number} is damaged")))
}

/// The plain data that lua/train/checkpoints.lua has written, or null. The weights are not read.
fn read_state(folder: &Path) -> Result<Value> {
    let path = folder.join(STATE);
    if !path.exists() {
        return Ok(Value::Null);
    }
    let reader = Reader::new(formats::open(&path)?, &path)?;
    let state = to_json(reader.entry(0)?.header.table().field("info"));
    state.get("schedule").context("it does not hold a run's state")?;
    Ok(state)
}

/// A list becomes an object too.
fn to_json(value: &Literal) -> Value {
    match value {
        Literal::Nil => Value::Null,
        Literal::Boolean(flag) => (*flag).into(),
        Literal::Number(x) if *x == *x as u64 as f64 => (*x as u64).into(),
        Literal::Number(x) => (*x).into(),
        Literal::String(bytes) => String::from_utf8_lossy(bytes).into(),
        Literal::Table(fields) => {
            let name = |key: Value| key.as_str().map_or_else(|| key.to_string(), String::from);
            Value::Object(fields.iter().map(|(key, value)| (name(to_json(key)), to_json(value))).collect())
        }
    }
}

fn entries(table: &Value) -> impl Iterator<Item = (&String, &Value)> {
    table.as_object().into_iter().flatten()
}

/// Spells each fraction in a list as briefly as is exact, so that `0.10000000000000001` and `1e-1` are both `0.1`.
fn tidy(text: &str) -> String {
    let item = |item: &str| match item.parse::<f64>() {
        Ok(x) if item.contains(['.', 'e']) && x.is_finite() => format!("{x:?}").trim_end_matches(".0").into(),
        _ => item.to_owned(),
    };
    text.split(',').map(item).collect::<Vec<_>>().join(",")
}

/// A table without a list of its own is recorded as an empty text, which is left out.
fn texts(table: &Value) -> impl Iterator<Item = (String, String)> {
    entries(table).filter_map(|(key, value)| Some((key.clone(), tidy(value.as_str().filter(|text| !text.is_empty())?))))
}

fn recorded_settings(state: &Value) -> BTreeMap<String, String> {
    let defaults =
        SETTINGS.iter().filter_map(|setting| Some((setting.key.into(), tidy(&setting.default?.to_string()))));
    let recorded = texts(&state["making"]["settings"]);
    defaults.chain(IMPLIED.map(|(key, value)| (key.into(), value.into()))).chain(recorded).collect()
}

fn given_settings(record: &Record) -> BTreeMap<String, String> {
    record.settings.iter().map(|given| (given.key.clone(), tidy(&given.value))).collect()
}

/// Of a run that no process has. A signal and an error leave the same files, so both are `unfinished`.
fn status(state: &Value, settings: &BTreeMap<String, String>, epochs: &BTreeMap<usize, Epoch>) -> &'static str {
    let Some((&last, _)) = epochs.last_key_value() else { return "unfinished" };
    let schedule = &state["schedule"];
    let max_iter = state["settings"]["max_iter"].as_f64().or_else(|| settings.get("max_iter")?.parse().ok());
    let next_iter = schedule["first_iter"].as_f64().unwrap_or(1.0) + last as f64;
    let has_ended = schedule["has_stopped"] == true || max_iter.is_some_and(|most| next_iter > most);
    match has_ended {
        true if schedule["best_epoch"] == 0 && schedule["fault"].is_string() => "failed",
        true => "finished",
        false if max_iter.is_some() => "unfinished",
        false => "not running",
    }
}
