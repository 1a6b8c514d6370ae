//! Line editing, history and Ctrl-C for the REPL (docs/daily.md).

mod interrupt;

use std::cell::RefCell;
use std::io::IsTerminal;
use std::path::PathBuf;
use std::{env, fs};

use anyhow::Result;
use mlua::{Function, IntoLua, Value};
use rustyline::completion::Completer;
use rustyline::error::ReadlineError;
use rustyline::highlight::Highlighter;
use rustyline::hint::Hinter;
use rustyline::history::DefaultHistory;
use rustyline::validate::Validator;
use rustyline::{CompletionType, Config, Context, Editor, Helper};

use super::Module;

const LINES_KEPT: usize = 1000;

/// `read_line(prompt, complete)` gives nil at the end of the input, and false after Ctrl-C.
pub fn register(module: &Module) -> Result<()> {
    module.add("begin_chunk", |args| interrupt::begin(args.lua))?;
    module.add("heed_interrupt", |_| interrupt::heed())?;
    module.add("end_chunk", |_| {
        interrupt::end();
        Ok(())
    })?;
    let prompt = RefCell::new(None);
    module.add("read_line", move |args| {
        let mut slot = prompt.borrow_mut();
        let prompt = match &mut *slot {
            Some(prompt) => prompt,
            None => slot.insert(Prompt::new()?),
        };
        match prompt.read(&args.get::<String>(0)?, Completion(args.get(1)?)) {
            Ok(line) => Ok(line.into_lua(args.lua)?),
            Err(ReadlineError::Interrupted) => Ok(Value::Boolean(false)),
            Err(ReadlineError::Eof) => Ok(Value::Nil),
            Err(error) => Err(error.into()),
        }
    })
}

/// The library's function that takes the line up to the cursor. It gives the length of the word that is being typed,
/// and the names that may replace that.
struct Completion(Function);

impl Completer for Completion {
    type Candidate = String;

    fn complete(&self, line: &str, cursor: usize, _: &Context) -> rustyline::Result<(usize, Vec<String>)> {
        let (typed, names): (usize, _) = self.0.call(&line[..cursor]).unwrap_or_default();
        Ok((cursor - typed, names))
    }
}

impl Hinter for Completion {
    type Hint = String;
}

impl Highlighter for Completion {}
impl Validator for Completion {}
impl Helper for Completion {}

/// The history is a convenience, so no failure to read or write it is an error.
struct Prompt {
    editor: Editor<Completion, DefaultHistory>,
    history: Option<PathBuf>,
}

impl Prompt {
    fn new() -> Result<Self> {
        let config = Config::builder().max_history_size(LINES_KEPT)?.completion_type(CompletionType::List);
        let mut editor = Editor::with_config(config.build())?;
        // What a pipe feeds in was not typed.
        let history = std::io::stdin().is_terminal().then(history_file).flatten();
        if let Some(path) = &history {
            editor.load_history(path).ok();
        }
        Ok(Self { editor, history })
    }

    /// Saves each line before it runs, as it may end the process.
    fn read(&mut self, prompt: &str, completion: Completion) -> rustyline::Result<String> {
        self.editor.set_helper(Some(completion));
        let line = self.editor.readline(prompt);
        self.editor.set_helper(None);
        let line = line?;
        if let (true, Some(path)) = (self.editor.add_history_entry(&line)?, &self.history) {
            self.editor.append_history(path).ok();
        }
        Ok(line)
    }
}

fn history_file() -> Option<PathBuf> {
    let named = env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let folder = named.or_else(|| Some(env::home_dir()?.join(".local/state")))?.join("nerv");
    fs::create_dir_all(&folder).ok()?;
    Some(folder.join("history"))
}
