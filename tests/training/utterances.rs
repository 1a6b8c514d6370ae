//! Whole utterances: which buffer a network gets, declared losses, and the defaults of a Trainer config.

use crate::common::{self, assert_has};
use crate::workspace::Workspace;

/// For `sequences.lua`: its LSTM runs backwards.
const REVERSED: &str = "local make = nerv.Trainer.make_layer_repo
    function nerv.Trainer:make_layer_repo(params)
        local repo = make(self, params)
        repo.layers.lstm = nerv.LSTMLayer('lstm', gconf, { dim_in = { 12 }, dim_out = { 12 }, reversed = true, pr = params })
        return repo
    end ";
const NO_CHUNKS: &str = "gconf.chunk_size = nil ";
/// These tiny runs learn too little by SGD for their epochs to be accepted.
const ADAMW: &str = "--optimizer adamw --lrate 0.05";
const SHOW_BUFFER: &str = "local make = nerv.Trainer.make_buffer
    function nerv.Trainer:make_buffer(r) local b = make(self, r) print(nerv.typename(b)) return b end ";

/// For `utterances.lua`: two layers declare the same names, and one has markup in its id.
const NAMED_TWICE: &str = r"function nerv.Trainer:get_network(repo)
    local connections, conf = {}, { dim_in = { 2, 1 }, clocks = { 'audio', 'sequence' } }
    for port, id in ipairs({ 'marked', 'other' }) do
        repo.layers[id] = Pooler(id == 'marked' and '<b>&\1' or id, gconf, conf)
        table.extend(connections, { { '<input>[1]', id .. '[1]' }, { '<input>[2]', id .. '[2]' },
            { id .. '[1]', '<output>[' .. port .. ']' } })
    end
    return nerv.GraphLayer('both', gconf, { dim_in = { 2, 1 }, dim_out = { 1, 1 }, clocks = conf.clocks,
        layer_repo = repo, connections = connections })
end";

fn numbers(space: &Workspace, run: &str, field: &str) -> Vec<f64> {
    common::metrics(&space.path(run), field)
}

fn evaluate(space: &Workspace, options: &str, code: &str) -> f64 {
    let outcome = space.succeed(&format!("eval --model run/best.nerv {options} sequences.lua"), code);
    outcome.stdout.split_whitespace().last().unwrap().parse().unwrap()
}

#[test]
fn a_config_needs_no_settings_but_may_not_misplace_them() {
    let space = Workspace::new();
    let config = String::from_utf8(space.read("utterances.lua")).unwrap();
    let write = |start: &str| {
        let text = config.replace("gconf = {", start).replace("gconf.utterances", "41");
        std::fs::write(space.path("bare.lua"), text).unwrap()
    };
    write("local unused = {");
    space.succeed("train --dir run --max-iter 2 --batch-frames 40 bare.lua", "");
    assert_eq!(numbers(&space, "run", "validate").len(), 3);
    space.succeed("eval run", "");
    for (start, part) in [("local gconf = {", "must set the global gconf"), ("gcnof = {", "but there is gcnof")] {
        write(start);
        space.fail(1, "train --dir other bare.lua", "", &[part]);
    }
}

#[test]
fn a_network_and_readers_are_enough() {
    let space = Workspace::new();
    let log = space.succeed("train --dir run utterances.lua", "").stderr;
    assert_has(&log, &["epoch 3: squared train ", "% padding", " energy "]);
    // Only the log keeps the line whole.
    assert_has(&String::from_utf8(space.read("run/log")).unwrap(), &[", energy "]);
    let losses = numbers(&space, "run", "validate");
    assert!(losses[3] < losses[0] / 3.0, "{losses:?}");
    let figures = space.metric("run", "figures");
    assert_eq!(figures[3]["squared"]["validate"], losses[3]);
    assert_eq!(figures[3]["energy"]["validate"], figures[0]["energy"]["validate"]);
    assert_has(
        &String::from_utf8_lossy(&space.read("run/events.out.tfevents.nerv")),
        &["squared/train", "energy/validate"],
    );

    let best = losses.iter().copied().fold(f64::MAX, f64::min);
    let printed = space.succeed("eval --batch-frames 7 run", "").stdout;
    let evaluated: f64 = printed.strip_prefix("validate squared: ").unwrap().trim().parse().unwrap();
    assert!((evaluated - best).abs() < 1e-6, "{evaluated} against {best}");
    space.succeed("train --dir again --max-iter 0 --initialized-param run/best.nerv utterances.lua", "");
    assert_eq!(numbers(&space, "again", "validate"), [best]);

    space.write("in.ark", "low [\n0 0\n0.1 -0.1 ]\nhigh [\n1 1\n1.1 0.9\n1 1 ]\n");
    let written = space.succeed("forward run ark:in.ark ark,t:-", "").stdout;
    let guesses: Vec<f64> = written.split_whitespace().filter_map(|word| word.parse().ok()).collect();
    assert!(guesses.len() == 2 && guesses[0] < 0.4 && guesses[1] > 0.6, "{written}");
}

#[test]
fn a_name_stays_text_in_the_curve() {
    let space = Workspace::new();
    space.succeed("train --dir run --max-iter 1 utterances.lua", NAMED_TWICE);
    let curve = String::from_utf8(space.read("run/curve.svg")).unwrap();
    assert_has(&curve, &["&lt;b&gt;&amp;?.energy", "other.energy"]);
}

#[test]
fn slots_are_matched_only_without_doubt() {
    let space = Workspace::new();
    let code = "nerv.Trainer.get_input_order = nil";
    space.fail(1, "train --dir a sequences.lua", code, &["cannot tell which slot feeds input 1", "\"label\" (1 wide)"]);
    let renamed = |change: &str| {
        format!(
            "local get = nerv.Trainer.get_readers
            function nerv.Trainer:get_readers(set)
                local own = get(self, set)[1]
                return {{ {{ get_data = function() local d = own:get_data() return d and {change} end }} }}
            end"
        )
    };
    space.succeed("train --dir named utterances.lua", "");
    space.succeed("train --dir wide utterances.lua", &renamed("{ a = d.class, b = d.frames }"));
    space.assert_same_runs("named", "wide");
    let twice = renamed("{ key = d.key, frames = d.frames, class = d.key == 'u3' and d.class:create(2) or d.class }");
    space.fail(1, "train --dir b utterances.lua", &twice, &["utterance \"u3\": slot \"class\" has 2 rows"]);
}

#[test]
fn a_run_of_whole_utterances_resumes_to_the_same_bits() {
    let space = Workspace::new();
    let code = "function nerv.Trainer:mini_batch_afterprocess(cnt, info)
        assert(not (os.getenv('FAIL') and info.do_train and self.epoch == 2 and cnt == 6)) end";
    space.succeed("train --dir unbroken utterances.lua", code);
    let outcome = common::run(space.nerv("train --dir broken --save-every 0 utterances.lua", code).env("FAIL", "1"));
    assert_has(&outcome.stderr, &["assertion failed"]);
    assert_has(&space.succeed("train --resume broken", "").stderr, &["reading the data again up to mini-batch 5"]);
    space.assert_same_runs("unbroken", "broken");
    assert_eq!(space.metric("unbroken", "figures"), space.metric("broken", "figures"));
}

#[test]
fn a_recurrent_network_never_gets_single_frames() {
    let space = Workspace::new();
    let train = |run: &str, options: &str, code: &str| {
        space.succeed(&format!("train --dir {run} {options} sequences.lua"), &format!("{code} {SHOW_BUFFER}")).stdout
    };
    assert_has(&train("run", "", NO_CHUNKS), &["nerv.UtteranceBuffer", "3 train "]);
    assert_has(&train("steps", "--chunk-size 1 --max-iter 0", NO_CHUNKS), &["nerv.SeqBuffer"]);
    let losses = numbers(&space, "run", "validate");
    assert!(losses[3] < losses[0] && (losses[0] - numbers(&space, "steps", "validate")[0]).abs() < 1e-6, "{losses:?}");
    assert_has(&space.succeed("eval run", "").stderr, &["% padding"]);

    let frames = "function nerv.Trainer:make_buffer(r) return nerv.SGDBuffer(gconf, { readers = r }) end";
    space.fail(1, "train --dir a sequences.lua", frames, &["make_buffer gives a nerv.SGDBuffer", "is recurrent"]);
    let wrapped = "function nerv.Trainer:make_buffer(r)
        local inner = nerv.FrmBuffer(gconf, { readers = r })
        return { get_data = function() return inner:get_data() end } end";
    space.fail(1, "train --dir b --chunk-size 1 sequences.lua", wrapped, &["hands out single frames"]);
}

#[test]
fn a_transform_across_time_sees_whole_utterances() {
    let space = Workspace::new();
    let code = "local Later = nerv.define('Later', function(g, x) return g:subsample(g:shift(x, -1), 2) end)
        function nerv.Trainer:get_global_transf() return Later('later', gconf, { dim_in = { 2 } }) end
        function nerv.Trainer:get_readers()
            local list = {{ frames = nerv.MMatrixFloat(3, 2), class = nerv.MMatrixFloat(1, 1) }}
            list[1].frames:generate(function(t) return t + 1 end)
            return {{ get_data = function() return table.remove(list) end }}
        end";
    space.succeed("train --dir run --max-iter 0 utterances.lua", code);
    // The frames 1, 2, 3 become 2, 0.
    assert_eq!(space.metric("run", "figures")[0]["energy"]["validate"], 2.0);
}

#[test]
fn only_training_cuts_a_look_ahead() {
    let space = Workspace::new();
    let log = space.succeed(&format!("train --dir run --max-iter 1 {ADAMW} sequences.lua"), REVERSED).stderr;
    let is_whole = |pass: &str| log.lines().any(|line| line.contains(pass) && line.contains("% padding"));
    assert!(is_whole("epoch 1 validate:") && !is_whole("epoch 1 train:"), "{log}");

    // A hook that was written for chunks sums the losses, and a buffer of the recipe's own hides its readers.
    let hook = "function nerv.Trainer:epoch_preprocess() self.sum, self.count = 0, 0 end
        function nerv.Trainer:mini_batch_afterprocess(_, info)
            assert(#info.seq_length == 6 and #info.new_seq == 6 and info.output[1][4])
            for t = 1, self.gconf.chunk_size do
                self.sum = self.sum - info.output[1][t]:colsum()[0][0]
                self.count = self.count + gconf.mask[t]:colsum()[0][0]
            end
        end
        function nerv.Trainer:get_error() return self.sum / self.count end";
    let own_buffer = "function nerv.Trainer:make_buffer(r)
        local inner = nerv.SeqBuffer(gconf, { readers = r })
        return { get_data = function() return inner:get_data() end } end";
    let wanted = numbers(&space, "run", "validate").into_iter().fold(f64::MAX, f64::min);
    // Chunks of 14 steps hold any of the sequences, and the LSTM then sees them as `nerv forward` shows them.
    let uncut = "local traits = nerv.Network.traits
        function nerv.Network:traits() local all = traits(self) return setmetatable({ looks_ahead = false }, { __index = all }) end";
    for (options, code) in [("--chunk-size 14", uncut), ("--chunk-size 2", ""), ("", hook), ("", own_buffer)] {
        let found = evaluate(&space, options, &format!("{REVERSED} {code}"));
        assert!((found - wanted).abs() < 1e-5, "{found} against {wanted} with {options} {code}");
    }
}

#[test]
fn a_bad_label_names_its_utterance() {
    let code = "local get = SequenceReader.get_data
        function SequenceReader:get_data()
            local d = get(self)
            if d then d.key = 'u' .. self.left end
            if d and self.left == 5 then d.label[0][0] = 77 end
            return d
        end";
    let parts = ["the id 77", "slot \"label\" has it at frame 0 of utterance \"u5\""];
    Workspace::new().fail(1, "train --dir run sequences.lua", &format!("{NO_CHUNKS} {code}"), &parts);
}

#[test]
fn layers_written_in_lua_get_whole_utterances_too() {
    let (space, code) = (Workspace::new(), format!("{NO_CHUNKS} gconf.dropout = 0"));
    let lua = "local Pass = nerv.class('Pass', 'nerv.Layer')
        function Pass:init()
            self.kept = {}
            for t = 1, gconf.chunk_size do self.kept[t] = gconf.cumat_type(gconf.batch_size, 12) end
        end
        function Pass:propagate(input, output, t) self.kept[t]:copy_from(input[1]) output[1]:copy_from(self.kept[t]) end
        function Pass:back_propagate(bp_err, next_bp_err) next_bp_err[1]:copy_from(bp_err[1]) end
        gconf.middle = 'Pass'";
    space.succeed("train --dir lua --lrate 5 sequences.lua", &format!("{code} {lua}"));
    space.succeed("train --dir plain --lrate 5 sequences.lua", &format!("{code} gconf.middle = 'nerv.IdentityLayer'"));
    assert!(space.distance("lua/best.nerv", "plain/best.nerv") < 1e-5);
    let losses = numbers(&space, "lua", "validate");
    assert!(losses[3] < losses[0], "{losses:?}");
}

#[test]
fn a_function_config_gets_the_buffer_that_its_network_needs() {
    let space = Workspace::new();
    let config = String::from_utf8(space.read("frames.lua")).unwrap();
    let recurrent = config.replace("['HalveLayer']", "['nerv.LSTMLayer']");
    space.write("own.lua", &recurrent);
    space.fail(1, "train --dir a own.lua", "", &["make_buffer gives a nerv.SGDBuffer", "is recurrent"]);
    space.write("default.lua", &(recurrent + "\nmake_buffer = nil"));
    assert_has(&space.succeed(&format!("train --dir run {ADAMW} default.lua"), "").stderr, &["% padding"]);
    let accuracies = numbers(&space, "run", "validate");
    assert!(accuracies[3] > accuracies[0], "{accuracies:?}");
}
