//! `nerv compare`: the settings that differ between runs, their best results, and their curves (docs/daily.md).

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::CommandFactory;
use nerv::formats::{atomic, show};
use nerv::run::history::{DATA_SETS, Epoch};
use nerv::run::outline::Outline;
use nerv::run::reports::CURVE;
use nerv::run::trained::is_run;
use nerv::run::{curve, folder, progress};

const WIDTH: usize = 100;
const UNSET: &str = "-";
const UNKNOWN: &str = "?";
/// The options of `nerv train` that say only where and when a run is saved.
const BOOKKEEPING: [&str; 5] = ["dir", "resume", "save_every", "keep", "model_format"];

#[derive(clap::Args)]
pub struct Compare {
    /// Where the picture goes
    #[arg(short, long, value_name = "FILE", default_value = "compare.svg")]
    output: PathBuf,
    /// The folders of the runs, which may still be going
    #[arg(value_name = "RUN", required = true)]
    runs: Vec<PathBuf>,
}

/// A title, and a cell for each run.
type Column = (String, Vec<String>);

impl Compare {
    pub fn run(self) -> Result<u8> {
        let runs = self.runs.iter().map(|folder| Outline::read(folder)).collect::<Result<Vec<_>>>()?;
        if let Some(reason) = refusal(&self.output) {
            nerv::say!("nerv: cannot write {}: {reason}", show(&self.output));
            return Ok(2);
        }
        let names: Vec<String> = self.runs.iter().map(show).collect();
        for (name, run) in names.iter().zip(&runs) {
            run.problems.iter().for_each(|problem| nerv::say!("nerv: warning: {name}: {problem}"));
        }
        super::print(&report(&names, &runs))?;
        if runs.iter().all(|run| run.history.0.is_empty()) {
            return super::print("\nThere are no results to draw yet.\n");
        }
        let histories: Vec<_> = names.iter().zip(&runs).map(|(name, run)| (name.as_str(), &run.history)).collect();
        folder::replace(&self.output, curve::draw_together(&histories)?.as_bytes())?;
        super::print(&format!("\nThe curves are in {}.\n", show(&self.output)))
    }
}

/// Why the picture must not go to `output`. A run has one SVG file, so that ending keeps its other files safe.
fn refusal(output: &Path) -> Option<&'static str> {
    let target = atomic::resolve(output).ok().filter(|_| !atomic::is_stream(output))?;
    if target.ends_with(CURVE) && target.parent().is_some_and(is_run) {
        return Some("it would overwrite a run's own curve");
    }
    let is_svg = target.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("svg"));
    (!is_svg).then_some("the picture is SVG, so the file's name must end in .svg")
}

fn report(names: &[String], runs: &[Outline]) -> String {
    let code = differing(runs.iter().map(|run| (code_of(run), true)));
    let mut columns = differing(runs.iter().map(|run| (run.settings.clone(), run.has_all_settings)));
    let nested = |run: &Outline| (run.nested_settings.clone().unwrap_or_default(), run.nested_settings.is_some());
    columns.extend(differing(runs.iter().map(nested)));
    columns.extend(differing(runs.iter().map(|run| (call_of(run), true))));
    let processes = |count: usize| ("processes".into(), count.to_string());
    let known_counts = runs.iter().filter_map(|run| run.processes).collect::<BTreeSet<_>>();
    if known_counts.len() > 1 {
        columns.extend(differing(runs.iter().map(|run| (run.processes.map(processes).into_iter().collect(), false))));
    }
    let mut notes = String::new();
    if !code.is_empty() {
        notes += "The configs' code differs, as its checksums show. A run keeps its code in config.lua and code/.\n";
    }
    for (name, _) in names.iter().zip(runs).filter(|(_, run)| !run.has_all_settings) {
        notes += &format!("{name} records only the settings of its command line, so others may differ too.\n");
    }
    columns.extend(code);
    let settings = match columns.is_empty() {
        _ if runs.len() == 1 => String::new(),
        true => format!("No settings differ, and the configs' code is the same.\n{notes}\n"),
        false => format!("Settings that differ\n{}{notes}\n", table(names, &columns)),
    };
    format!("{settings}Best results\n{}", table(names, &results(runs)))
}

/// Takes each run's values by name, and whether a name that it lacks was unset rather than not recorded.
fn differing(runs: impl Iterator<Item = (BTreeMap<String, String>, bool)>) -> Vec<Column> {
    let runs: Vec<_> = runs.collect();
    let column = |key: &String| {
        let values = runs.iter().map(|(values, is_whole)| values.get(key).map(show).or(is_whole.then(|| UNSET.into())));
        let values: Vec<_> = values.collect();
        // What one command line has set is worth showing even if another run does not tell its own value.
        let is_given = runs.iter().any(|(values, is_whole)| !is_whole && values.contains_key(key));
        let differs = values.iter().filter(|value| is_given || value.is_some()).collect::<BTreeSet<_>>().len() > 1;
        differs.then(|| (show(key), values.into_iter().map(|value| value.unwrap_or(UNKNOWN.into())).collect()))
    };
    runs.iter().flat_map(|(values, _)| values.keys()).collect::<BTreeSet<_>>().into_iter().filter_map(column).collect()
}

/// The config, its arguments, and the options that are no settings, such as `--seed`.
fn call_of(run: &Outline) -> BTreeMap<String, String> {
    let (config, arguments) = (&run.record.config[0], &run.record.config[1..]);
    let mut call = BTreeMap::from([("config".to_owned(), config.clone())]);
    call.extend((!arguments.is_empty()).then(|| ("arguments".into(), arguments.join(" "))));
    let options = options_in_effect(&run.record.options);
    call.extend(options.unwrap_or_else(|_| vec![("options".into(), run.record.options.join(" "))]));
    call
}

/// With their defaults, so that `--seed 1` does not differ from no seed.
fn options_in_effect(words: &[String]) -> Result<Vec<(String, String)>> {
    let mut line = super::CommandLine::command();
    line.build();
    let matches =
        line.try_get_matches_from_mut(["nerv", "train"].into_iter().chain(words.iter().map(String::as_str)))?;
    let (matches, train) =
        matches.subcommand_matches("train").zip(line.find_subcommand("train")).context("no train")?;
    let option = |arg: &clap::Arg| {
        let id = Some(arg.get_id().as_str()).filter(|id| !BOOKKEEPING.contains(id))?;
        let values: Vec<_> = matches.try_get_raw(id).ok()??.map(|value| value.to_string_lossy()).collect();
        Some((arg.get_long().map_or(id.into(), |long| format!("--{long}")), values.join(" ")))
    };
    Ok(train.get_arguments().filter_map(option).collect())
}

/// The start of each Lua file's checksum. Files go by their last names, as two projects may lie in different folders.
fn code_of(run: &Outline) -> BTreeMap<String, String> {
    let mut code = BTreeMap::<_, String>::new();
    for (path, digest) in run.code() {
        let name = if *path == run.record.config[0] { "config" } else { path.rsplit('/').next().unwrap_or(path) };
        code.entry(format!("code of {name}")).or_default().extend(digest.chars().take(8));
    }
    code
}

/// The best epoch's metric on each data set, and its other figures in validation.
fn results(runs: &[Outline]) -> Vec<Column> {
    let column = |title: &str, cell: &dyn Fn(&Outline) -> Option<String>| {
        (show(title), runs.iter().map(|run| cell(run).unwrap_or(UNSET.into())).collect::<Vec<_>>())
    };
    let seconds = |run: &Outline| run.history.0.iter().map(|epoch| epoch.seconds).sum();
    let mut columns = vec![
        column("state", &|run| Some(run.status.into())),
        column("epochs", &|run| Some(run.history.0.last()?.epoch.to_string())),
        column("time", &|run| run.best().map(|_| progress::duration(seconds(run)))),
        column("best epoch", &|run| Some(run.best()?.epoch.to_string())),
        column("metric", &|run| Some(show(&run.best()?.metric))),
    ];
    for (k, dataset) in DATA_SETS.into_iter().enumerate() {
        columns.push(column(dataset, &|run| run.best().and_then(|best| best.results(&best.metric)[k]).map(figure)));
    }
    let figures = runs.iter().filter_map(Outline::best).flat_map(|best: &Epoch| best.names().skip(1));
    for name in figures.collect::<BTreeSet<_>>() {
        columns.push(column(&format!("validate {name}"), &|run| run.best()?.results(name)[1].map(figure)));
    }
    columns.retain(|(_, cells)| cells.iter().any(|cell| cell != UNSET));
    columns
}

/// Six significant digits, as in an epoch's line.
fn figure(x: f64) -> String {
    let rounded: f64 = format!("{x:.5e}").parse().unwrap_or(x);
    format!("{rounded:?}").trim_end_matches(".0").into()
}

/// A row for each run. Columns that do not fit go on in a block below. No cell is cut, as its end may be what differs.
fn table(names: &[String], columns: &[Column]) -> String {
    let width = |lines: &[String]| lines.iter().map(|line| line.chars().count()).max().unwrap_or(0);
    let beside = |lines: &[String], title: &str, cells: &[String]| -> Vec<String> {
        let (width, cells) = (width(lines), [title].into_iter().chain(cells.iter().map(String::as_str)));
        let padding = |line: &str| " ".repeat(width - line.chars().count() + 2);
        lines.iter().zip(cells).map(|(line, cell)| format!("{line}{}{cell}", padding(line))).collect()
    };
    let start = beside(&vec![String::new(); names.len() + 1], "run", names);
    let mut blocks: Vec<Vec<String>> = Vec::new();
    for (title, cells) in columns {
        match blocks.last_mut().map(|block| (beside(block, title, cells), block)) {
            Some((wider, block)) if width(&wider) <= WIDTH => *block = wider,
            _ => blocks.push(beside(&start, title, cells)),
        }
    }
    blocks.iter().map(|lines| lines.join("\n") + "\n").collect::<Vec<_>>().join("\n")
}
