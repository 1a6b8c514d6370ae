//! The settings of an HTK config that bear on features which are already coded (docs/htk.md).
//!
//! Under HTK's rules a key counts if it has no module or `HPARM:`, and the last line wins. Under TNet's it counts if it
//! has no module or `TNET:`, which beats that, and `-` and `_` in a key are ignored. NERV's wrapper of TNet was not
//! available, so the module name `TNET` is recollected.
//!
//! `STARTFRMEXT` and `ENDFRMEXT` have no effect, like any other key that is not listed here. A mask without its folder
//! is an error, as TNet then uses memory that was never set. So is a window below 1, which gives NaN there.

use anyhow::{Context, Result, bail, ensure};

use super::super::array::parse_whole;
use super::super::quote;
use super::super::stream::{Lines, split_at_first};
use super::kind::Kind;
use super::pattern::Pattern;
use super::{Rules, unescape, unquote};

const MAX_WINDOW: i64 = 100;
const MAX_ORDERS: usize = 10;
const WINDOW_KEYS: [&str; 3] = ["DELTAWINDOW", "ACCWINDOW", "THIRDWINDOW"];
const COMMON_KEYS: [&str; 5] = ["TARGETKIND", "NATURALREADORDER", "CMEANDIR", "VARSCALEDIR", "VARSCALEFN"];
const TNET_KEYS: [&str; 3] = ["DERIVWINDOWS", "CMEANMASK", "VARSCALEMASK"];
const HTK_KEYS: [&str; 5] = ["SIMPLEDIFFS", "V1COMPAT", "HIGHDIFF", "MATTRANFN", "SIDEXFORMMASK"];

pub struct Config {
    pub rules: Rules,
    pub target: Kind,
    /// The frames on each side for each order of differences, from the first.
    pub windows: Vec<usize>,
    /// How many orders of differences `DERIVWINDOWS` asks for, whatever the target says.
    pub orders: Option<usize>,
    /// Whether a difference takes only the two ends of its window.
    pub simple_differences: bool,
    /// Whether files may be little-endian.
    pub natural_order: bool,
    pub means: Option<FilesByName>,
    pub variances: Option<FilesByName>,
    /// The file of the variances that all features get in the end.
    pub global_variances: Option<Vec<u8>>,
    /// Under TNet's rules, what the config says with its `HPARM:` keys, if only they name a target.
    with_hparm: Option<Box<Config>>,
}

/// A folder with a file for each speaker, whose name the mask takes from the name of an utterance.
pub struct FilesByName {
    pub folder: Vec<u8>,
    pub mask: Pattern,
}

impl Config {
    pub fn new(rules: Rules) -> Self {
        Self {
            rules,
            target: Kind::ANON,
            windows: vec![2; 3],
            orders: None,
            simple_differences: false,
            natural_order: false,
            means: None,
            variances: None,
            global_variances: None,
            with_hparm: None,
        }
    }

    pub fn read(lines: Lines, rules: Rules) -> Result<Self> {
        let settings = Settings::read(lines, rules)?;
        let (common, hparm, tnet) = (Module::All, Module::Hparm, Module::Tnet);
        if rules == Rules::Htk {
            return Self::of(&settings.of(&[&[common, hparm]]), rules);
        }
        let (own, all) = (settings.of(&[&[tnet], &[common]]), settings.of(&[&[tnet], &[common], &[hparm]]));
        let mut config = Self::of(&own, rules)?;
        if own.find("TARGETKIND").or(own.find("DERIVWINDOWS")).is_none() && all.find("TARGETKIND").is_some() {
            config.with_hparm = Some(Self::of(&all, rules)?.into());
        }
        Ok(config)
    }

    /// The config for a list whose first file is of the kind `first`.
    ///
    /// TNet passes over `HPARM:` keys. Where only they ask for further differences, the config was written for HTK and
    /// is obeyed: a model that learnt from TNet's narrower features cannot take the result unnoticed.
    pub fn settle(&mut self, first: Kind) {
        if let Some(wider) = self.with_hparm.take().filter(|other| other.target.highest_order() > first.highest_order())
        {
            *self = *wider;
        }
        // TNet lets ANON stand for the kind of the first file, and converts the others to that.
        if self.rules == Rules::Tnet {
            self.target = self.target.asked_of(first);
        }
    }

    fn of(settings: &Settings, rules: Rules) -> Result<Self> {
        let mut config = Self::new(rules);
        config.target = settings.get("TARGETKIND", Kind::parse)?.unwrap_or(Kind::ANON);
        config.natural_order = settings.get("NATURALREADORDER", flag)?.unwrap_or(false);
        if let Some(windows) = settings.get("DERIVWINDOWS", windows)? {
            (config.orders, config.windows) = (Some(windows.len()), windows);
        } else {
            for (frames, key) in config.windows.iter_mut().zip(WINDOW_KEYS) {
                *frames = settings.get(key, |value| window(value, rules))?.unwrap_or(*frames);
            }
        }
        if rules == Rules::Tnet {
            config.means = settings.files_by_name("CMEANDIR", "CMEANMASK")?;
            config.variances = settings.files_by_name("VARSCALEDIR", "VARSCALEMASK")?;
            config.global_variances = settings.text("VARSCALEFN").map(Vec::from);
            return Ok(config);
        }
        config.simple_differences = settings.get("SIMPLEDIFFS", flag)?.unwrap_or(false);
        // HTK would change the features by these, so they must not pass unnoticed.
        for key in ["V1COMPAT", "HIGHDIFF"] {
            settings.get(key, |value| if flag(value)? { bail!("it is not supported") } else { Ok(()) })?;
        }
        for key in ["CMEANDIR", "VARSCALEDIR", "VARSCALEFN", "MATTRANFN", "SIDEXFORMMASK"] {
            settings.get(key, |value| {
                ensure!(value.is_empty(), "it is not supported under HTK's rules; apply it with HCopy first");
                Ok(())
            })?;
        }
        Ok(config)
    }
}

/// Whom a setting is for.
#[derive(Clone, Copy, PartialEq)]
enum Module {
    All,
    Hparm,
    Tnet,
}

#[derive(Clone)]
struct Setting {
    module: Module,
    key: &'static str,
    value: Vec<u8>,
    line: u64,
}

/// Only those with keys that the rules know, and one for each key and module. The first that has a key is its winner.
struct Settings(Vec<Setting>);

impl Settings {
    fn read(mut lines: Lines, rules: Rules) -> Result<Self> {
        let mut settings: Vec<Setting> = Vec::new();
        while let Some(line) = lines.next_line()? {
            let number = lines.number;
            if let Some(new) = parse_setting(&line, number, rules).with_context(|| format!("line {number}"))? {
                settings.retain(|old| (old.module, old.key) != (new.module, new.key));
                settings.insert(0, new);
            }
        }
        Ok(Self(settings))
    }

    /// The settings of some modules. An earlier group beats a later one, and within a group the last line wins.
    fn of(&self, groups: &[&[Module]]) -> Self {
        let chosen = groups.iter().flat_map(|group| self.0.iter().filter(|setting| group.contains(&setting.module)));
        Self(chosen.cloned().collect())
    }

    fn find(&self, key: &str) -> Option<&Setting> {
        self.0.iter().find(|setting| setting.key == key)
    }

    fn get<T>(&self, key: &str, parse: impl FnOnce(&[u8]) -> Result<T>) -> Result<Option<T>> {
        let parse = |setting: &Setting| parse(&setting.value).with_context(|| format!("line {}: {key}", setting.line));
        self.find(key).map(parse).transpose()
    }

    fn text(&self, key: &str) -> Option<&[u8]> {
        self.find(key).map(|setting| &setting.value[..]).filter(|value| !value.is_empty())
    }

    /// As in TNet, a folder without a mask has no effect.
    fn files_by_name(&self, folder_key: &str, mask_key: &str) -> Result<Option<FilesByName>> {
        if self.text(mask_key).is_none() {
            return Ok(None);
        }
        self.get(mask_key, |mask| {
            let folder = self.text(folder_key).with_context(|| format!("it needs {folder_key}"))?.into();
            Ok(FilesByName { folder, mask: Pattern::parse(mask, Rules::Tnet)? })
        })
    }
}

/// Nothing for a comment, and for a setting that has no effect on features.
fn parse_setting(line: &[u8], number: u64, rules: Rules) -> Result<Option<Setting>> {
    let includes = line.strip_prefix(b"#include").is_some_and(|rest| rest.trim_ascii().starts_with(b"\""));
    ensure!(!includes || rules == Rules::Tnet, "#include is not supported; copy that file's settings here");
    let setting = split_at_first(line, |&byte| byte == b'#').map_or(line, |(before, _)| before);
    if setting.is_empty() {
        return Ok(None);
    }
    let malformed = || format!("{} is not NAME = VALUE", quote(setting));
    let (names, value) = split_at_first(setting, |&byte| byte == b'=').with_context(malformed)?;
    let mut parts = Vec::new();
    for part in names.split(|&byte| byte == b':').map(<[u8]>::trim_ascii) {
        ensure!(part.iter().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(byte)), malformed());
        let counts = |byte: &&u8| rules == Rules::Htk || byte.is_ascii_alphanumeric();
        parts.push(part.iter().filter(counts).map(|&byte| char::from(byte).to_ascii_uppercase()).collect::<String>());
    }
    let name = parts.pop().filter(|name| !name.is_empty()).with_context(malformed)?;
    let module = match (parts.join(":").as_str(), parts.len(), name.as_str()) {
        (_, 0, _) => Module::All,
        ("HPARM", ..) => Module::Hparm,
        ("HWAVE" | "HSHELL", _, "NATURALREADORDER") if rules == Rules::Htk => Module::Hparm,
        ("TNET", ..) => Module::Tnet,
        _ => return Ok(None),
    };
    let own_keys = if rules == Rules::Tnet { &TNET_KEYS[..] } else { &HTK_KEYS[..] };
    let Some(&key) = COMMON_KEYS.iter().chain(&WINDOW_KEYS).chain(own_keys).find(|&&key| key == name) else {
        return Ok(None);
    };
    let value = if rules == Rules::Tnet { unescape(first_string(value).context(key)?) } else { unquote(value).into() };
    Ok(Some(Setting { module, key, value, line: number }))
}

/// TNet takes the text in quotes, or else the first word, and drops the rest of the line.
fn first_string(value: &[u8]) -> Result<&[u8]> {
    let [open @ (b'"' | b'\''), rest @ ..] = value else {
        return Ok(split_at_first(value, u8::is_ascii_whitespace).map_or(value, |(word, _)| word));
    };
    let close = (0..rest.len()).find(|&k| rest[k] == *open && !rest[..k].ends_with(b"\\"));
    Ok(&rest[..close.with_context(|| format!("{} lacks its closing quote", quote(value)))?])
}

fn window(value: &[u8], rules: Rules) -> Result<usize> {
    let in_radix = |digits, radix| i64::from_str_radix(str::from_utf8(digits).ok()?, radix).ok();
    // TNet reads integers as C does.
    let frames = match value {
        [b'0', b'x' | b'X', digits @ ..] if rules == Rules::Tnet => in_radix(digits, 16),
        [b'0', digits @ ..] if rules == Rules::Tnet => in_radix(digits, 8),
        _ => parse_whole::<i64>(value),
    };
    let frames = frames.filter(|frames| (1..=MAX_WINDOW).contains(frames));
    Ok(frames.with_context(|| format!("{} is not a whole number from 1 to {MAX_WINDOW}", quote(value)))? as usize)
}

fn windows(value: &[u8]) -> Result<Vec<usize>> {
    let words = value.split(|byte| b"_ \t".contains(byte)).filter(|word| !word.is_empty());
    ensure!(words.clone().count() <= MAX_ORDERS, "it is over the limit of {MAX_ORDERS} windows");
    words.map(|word| window(word, Rules::Tnet)).collect()
}

fn flag(value: &[u8]) -> Result<bool> {
    match &value.to_ascii_uppercase()[..] {
        b"T" | b"TRUE" => Ok(true),
        b"F" | b"FALSE" => Ok(false),
        _ => bail!("{} is neither T nor F", quote(value)),
    }
}
