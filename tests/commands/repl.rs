//! The REPL, on a pseudo-terminal and in a pipe (docs/daily.md).

use std::io::{Seek, Write};

use tempfile::TempDir;

use crate::common::terminal::Terminal;
use crate::common::{assert_has, nerv, run};

const CTRL_C: &str = "\x03";
/// The line editor turns bracketed paste on when it starts to take keys, and off when it has a line.
const READY: &str = "\x1b[?2004h";
const TAKEN: &str = "\x1b[?2004l";

struct Session {
    terminal: Terminal,
    _history: TempDir,
}

impl Session {
    fn start(options: &[&str]) -> Self {
        let (mut command, history) = (nerv(), TempDir::new().unwrap());
        command.args(["-c", "--threads=2"]).args(options).env("XDG_STATE_HOME", history.path());
        let mut terminal = Terminal::start(command);
        terminal.expect(READY);
        Self { terminal, _history: history }
    }

    /// What is shown between the line and the next prompt.
    #[track_caller]
    fn enter(&mut self, keys: &str) -> String {
        self.terminal.press(&format!("{keys}\r"));
        self.terminal.expect(TAKEN);
        self.terminal.expect(READY).trim().into()
    }

    /// `code` calls `busy()` once it is at the work that Ctrl-C must stop.
    #[track_caller]
    fn interrupt(&mut self, code: &str) {
        self.terminal.press(&format!("function busy() print('bu' .. 'sy!') end {code}\r"));
        self.terminal.expect("busy!");
        std::thread::sleep(std::time::Duration::from_millis(50));
        self.terminal.press(CTRL_C);
        assert_has(&self.terminal.expect(READY), &["interrupted"]);
    }
}

/// What a session in a pipe prints for these lines, none of which may fail.
#[track_caller]
fn shown(lines: &str) -> String {
    let mut input = tempfile::tempfile().unwrap();
    writeln!(input, "{lines}").and_then(|()| input.rewind()).unwrap();
    let outcome = run(nerv().args(["-c", "-i"]).env("TERM", "xterm").stdin(input));
    assert_eq!((outcome.status, outcome.stderr.as_str()), (Some(0), ""), "{lines}");
    outcome.stdout.trim_end().into()
}

#[test]
fn ctrl_c_stops_what_runs_and_keeps_the_variables() {
    let mut session = Session::start(&[]);
    session.enter("kept = 41 m = nerv.MMatrixFloat(300, 300)");
    assert_has(&session.enter("error('mine')"), &["nerv: stdin:1: mine"]);
    session.enter("for k = 1, 2 do");
    session.terminal.press(&format!("kept = 0{CTRL_C}"));
    session.terminal.expect(READY);
    assert_eq!(session.enter("kept"), "41");
    for work in [
        "while true do end",
        "n = 0 while true do n = n + 1 end",
        "local function again() return again() end again()",
        "while true do pcall(function() for k = 1, math.huge do end end) end",
        "coroutine.wrap(function() repeat until false end)()",
        "local product = m:create() while true do product:mul(m, m, 1, 0) end",
        "io.read() while true do end",
    ] {
        session.interrupt(&format!("busy() {work}"));
    }
    session.enter("require('jit.profile').stop()");
    session.interrupt("m[1][1] = 1 busy() while true do m[1][1] = 1 end");
    let compiled = "jit.flush() for k = 1, 1000 do n = k end return require('jit.util').traceinfo(1) ~= nil";
    assert_eq!(session.enter(compiled), "true", "the compiler is still on");
    assert_eq!(session.enter("kept + m[1][1]"), "42");
    session.terminal.press("\x04");
    assert_eq!(session.terminal.exit_status(), Some(0));
}

#[test]
fn ctrl_c_stops_a_training_that_can_then_go_on() {
    let mut session = Session::start(&["-i", "tests/training/sequences.lua"]);
    session.enter("gconf.sequences = 1e9 trainer = nerv.Trainer(gconf)");
    session.interrupt(
        "function trainer:mini_batch_afterprocess(cnt) if cnt == 3 then busy() end end trainer:process('train', true)",
    );
    let result = session.enter("gconf.sequences = 5 busy = os.time return trainer:process('train', true) < 3");
    assert!(result.ends_with("true"), "{result}");
}

#[test]
fn tab_completes_names_and_runs_no_code() {
    let mut session = Session::start(&[]);
    session.enter("matrix_a = nerv.MMatrixFloat(2, 3) nest = { { ['a b'] = { inner_name = 7 } } } calls = 0");
    session.enter("trap = setmetatable({}, { __index = function() calls = calls + 1 return nest end })");
    session.enter("child = setmetatable({}, { __index = { inherited = 8 } }) word = 'abc'");
    for (keys, result) in [
        ("matrix_\t:nco\t()", "3"),
        ("nerv.MMatrixD\t(4, 1):nrow()", "4"),
        ("1 + nest[1]['a b'].inn\t", "8"),
        ("'x'..child.inh\t", "x8"),
        ("word:upp\t()", "ABC"),
        ("'é matrix_\t'", "é matrix_"),
    ] {
        assert_eq!(session.enter(keys), result, "{keys}");
    }
    assert_has(&session.enter("?g:bls\t"), &["g:blstm("]);
    assert_has(&session.enter("help 'nerv.gradch\t'"), &["nerv.gradcheck("]);
    session.terminal.press("trap.x.\t\x15os.exit(calls).\t\x15matrix_a:row\t\t");
    assert_has(&session.terminal.expect("rowsum"), &["rowmax_idx"]);
    assert_eq!(session.enter("\x15calls"), "0");
}

#[test]
fn help_comes_from_the_reference() {
    let apply = shown("?nerv.apply");
    assert_has(&apply, &["nerv.apply(layer: nerv.Layer"]);
    assert!(["help(nerv.apply)", "help 'nerv.apply'", "? nerv.apply()"].iter().all(|line| shown(line) == apply));
    for (line, part) in [
        ("help 'g:lstm'", "g:lstm(name: string, width: integer"),
        ("?g", "blstm"),
        ("?nerv", "AffineLayer"),
        ("?nerv.AffineLayer", "It extends nerv.Layer"),
        ("?gconf.lrate", "lrate?: number"),
        ("?momentum", "nerv.GConf.momentum"),
        ("m = nerv.CuMatrixFloat(1, 1)\n?m:mul", "nerv.Matrix:mul("),
        ("help(nerv.MMatrixInt(1, 1).to_table)", "nerv.Matrix:to_table("),
        ("help(nerv.MMatrixInt.from_table)", "nerv.Matrix.from_table("),
        ("help(nerv.class('Own', 'nerv.Timer')())", "tic"),
        ("?nerv.aply", "did you mean nerv.apply?"),
        ("help(function() end)", "this function of stdin:1"),
        ("help(5)", "no entry for 5"),
        ("help", "Tab completes"),
    ] {
        assert_has(&shown(line), &[part]);
    }
    let reference = std::fs::read_to_string(crate::common::in_project("docs/reference.md")).unwrap();
    let questions: Vec<_> =
        reference.lines().filter_map(|line| Some(format!("?{}", line.strip_prefix("### ")?))).collect();
    let all = shown(&questions.join("\n"));
    assert_eq!(all.matches("The manual has more").count(), questions.len());
    assert!(all.lines().all(|line| line.len() <= 100));
    assert_eq!(run(nerv().args(["-e", "print(help)"])).stdout, "nil\n");
}

#[test]
fn tables_are_shown_readably_whatever_they_hold() {
    assert_eq!(
        shown("{ 1, 'a\\n', x = { y = false }, ['a b'] = {} }, nil"),
        "{ 1, \"a\\n\", [\"a b\"] = {}, x = { y = false } }\tnil"
    );
    assert_eq!(shown("t = {} t.self, t[t] = t, 1\nt"), "{ self = <cycle>, [<cycle>] = 1 }");
    assert_eq!(
        shown("s = { 1 }\n{ s, s, nerv.MMatrixInt(2, 3), nerv.Timer }"),
        "{ { 1 }, { 1 }, [nerv.MMatrixInt 2 x 3], <class nerv.Timer> }"
    );
    assert_eq!(shown("setmetatable({}, { __tostring = function() return 'own' end })"), "own");
    assert_eq!(shown("setmetatable({ 1 }, { __index = error, __metatable = 1 })"), "{ 1 }");
    for (code, part) in [
        ("t = table.vector(1e6)", "... 999900 more"),
        ("t = {} for k = 1, 1e5 do t['w' .. k] = k end", "... 99900 more"),
        ("t = {} for k = 1, 1e5 do t = { t } end", "{ ... }"),
        ("t = {} for k = 1, 50 do t = table.vector(50, t) end", "{ ... }"),
        ("t = { ('x'):rep(1e6) }", "(1000000 bytes)"),
        ("t = _G", "_G = <cycle>"),
    ] {
        let text = shown(&format!("{code}\nt"));
        assert!(text.contains(part) && text.lines().count() < 500 && text.len() < 20_000, "{code}\n{text}");
    }
}

#[test]
fn layers_and_large_matrices_are_shown_in_brief() {
    let make = "m = nerv.CuMatrixFloat(500, 400) m:generate(function(i, j) return 100 * i + j end)";
    let brief = shown(&format!("{make}\nm"));
    let rows: Vec<_> = brief.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    assert_eq!([&rows[0], &rows[6]], ["0 1 2 ... 397 398 399", "49900 49901 49902 ... 50297 50298 50299"]);
    assert_eq!(rows[7..], ["[nerv.CuMatrixFloat 500 x 400]"]);
    assert_eq!(shown(&format!("{make}\nprint(m[0])")).split(' ').count(), 404);
    assert_eq!(shown("nerv.MMatrixInt.from_table({ 1, 2 })"), "1 2 \n[nerv.MMatrixInt 1 x 2]");

    let make = "layer = nerv.AffineLayer('top', {}, { dim_in = { 30 }, dim_out = { 4 } })";
    assert_has(&shown(&format!("{make}\nlayer")), &["<nerv.AffineLayer \"top\": 30 -> 4>", "30 x 4", "124 numbers"]);
    assert_has(&shown(&format!("{make}\nlayer.ltp")), &["\"top_ltp\": 30 x 4>", "...", "[nerv.CuMatrixFloat 30 x 4]"]);
    assert_eq!(
        shown(&format!("{make}\n{{ layer }}, tostring(layer)")),
        "{ <nerv.AffineLayer \"top\": 30 -> 4> }\tnerv.AffineLayer"
    );
}
