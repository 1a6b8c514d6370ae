//! The Trainer's schedule as recipes of 2016 override it, under `nerv train` and in scripts of their own.

use crate::common::{self, assert_has};
use crate::ranks::MPICH;
use crate::workspace::Workspace;

/// For `sequences.lua`. It rejects the second epoch whatever that gains, and keeps the third, which is worse.
const OWN_CLASS: &str = "
    gconf.trainer_tname = 'nerv.Own'
    local Own = nerv.class('nerv.Own', 'nerv.Trainer')
    function Own:__init(gconf) self.errors = { 9, 8, 1, 8.5, 7 } nerv.Trainer.__init(self, gconf) end
    function Own:make_layer_repo(repo) return self.errors and nerv.Trainer.make_layer_repo(self, repo) end
    function Own:get_error() return self.errors[self.epoch + 1] end
    function Own:epoch_afterprocess() end
    function Own:if_accept() return gconf.cur_iter ~= 2 end
    function Own:do_halving() gconf.lrate = gconf.lrate / 4 end
    function Own:save_params(train_err, cv_err)
        nerv.Trainer.save_params(self, train_err, cv_err)
        local weight = self.layer_repo:get_layer('output').ltp.trans[0][0]
        if nerv.dist.rank() == 0 then print(gconf.cur_iter, gconf.lrate, gconf.best_cv, weight == self.weight) end
        self.weight = weight
        assert(io.open(gconf.working_dir .. '/log')):close()
    end";
const SCHEDULE: &str = "1\t0.5\t8\tfalse\n2\t0.125\t8\ttrue\n3\t0.125\t8.5\tfalse\n4\t0.125\t7\tfalse\n";

#[test]
fn a_subclass_decides_what_is_kept_and_resumes_in_a_moved_folder() {
    let space = Workspace::new();
    assert_eq!(space.succeed("train --dir whole --max-iter 4 sequences.lua", OWN_CLASS).stdout, SCHEDULE);
    assert_eq!(space.metric("whole", "accepted"), [true, true, false, true, true]);

    let mut printed = space.succeed("train --dir part --max-iter 2 sequences.lua", OWN_CLASS).stdout;
    std::fs::rename(space.path("part"), space.path("moved")).unwrap();
    printed += &space.succeed("train --resume moved --max-iter 3", "").stdout;
    assert!(space.read("moved/best.nerv") == space.read("moved/epoch_001.nerv"), "the third is kept, but is worse");
    printed += &space.succeed("train --resume moved --max-iter 4", "").stdout;
    assert_eq!(printed, SCHEDULE);
    space.assert_same_runs("whole", "moved");
    assert_eq!(space.succeed("eval moved", "").stdout, "validate error: 9\n");
    assert_has(&space.succeed("-e", "print(nerv.load_model('moved').gconf.working_dir)").stdout, &["/moved\n"]);
}

#[test]
#[ignore = "needs MPICH"]
fn all_ranks_follow_the_first_ones_if_accept() {
    let mut space = Workspace::new();
    space.under(MPICH, 2);
    let code = format!("{OWN_CLASS} if nerv.dist.rank() == 1 then function Own:if_accept() return false end end");
    assert_eq!(space.succeed("train --dir run --max-iter 4 sequences.lua", &code).stdout, SCHEDULE);
}

#[test]
fn the_keys_of_the_schedule_stay_out_of_the_model() {
    let space = Workspace::new();
    let code = "gconf.best_cv, gconf.working_dir = 100, 'elsewhere'";
    space.succeed("train --dir run --cur-iter 3 --max-iter 4 --cumat-tname nerv.CuMatrixDouble sequences.lua", code);
    assert_eq!(space.metric("run", "epoch"), [0, 1, 2]);
    let model = String::from_utf8(space.read("run/best.nerv")).unwrap();
    assert_has(&model, &["hidden=12"]);
    assert!(!["_tname", "cur_iter", "best_cv=", "working_dir="].iter().any(|key| model.contains(key)));
    let show = "function nerv.Trainer:get_error() print(self.layer_repo:get_layer('output').ltp.trans.__typename) \
                return 1 end";
    let words = "train --dir double --max-iter 0 --cumat-tname nerv.CuMatrixDouble sequences.lua";
    assert_has(&space.succeed(words, show).stdout, &["nerv.CuMatrixDouble"]);
    space.fail(1, "train --resume run --cumat-tname nerv.CuMatrixFloat", "", &["would change the model"]);
}

#[test]
fn a_wrong_class_is_named() {
    let space = Workspace::new();
    space.fail(1, "train --trainer-tname nerv.Traner sequences.lua", "", &["gconf.trainer_tname", "nerv.Trainer?"]);
    space.fail(1, "train --trainer-tname nerv.Timer sequences.lua", "", &["a subclass of nerv.Trainer"]);
    space.fail(1, "train --cumat-tname nerv.Timer sequences.lua", "", &["gconf.cumat_tname must name a matrix"]);
    let code = "nerv.class('Own', 'nerv.Trainer').__init = function() end";
    space.fail(1, "train --trainer-tname Own sequences.lua", code, &["Own:__init must call nerv.Trainer.__init"]);
}

#[test]
fn an_epoch_with_nan_is_rolled_back_whatever_the_config_says() {
    let errors = "function nerv.Trainer:get_error() return ({ 9, 0 / 0, 8 })[self.epoch + 1] end ";
    for method in ["if_accept", "save_params"] {
        let space = Workspace::new();
        let code = format!("{errors} function nerv.Trainer:{method}() return true end");
        space.succeed("train --dir run --max-iter 2 sequences.lua", &code);
        assert_eq!(space.metric("run", "accepted"), [true, false, true], "{method}");
    }
}

#[test]
fn a_script_gets_the_model_of_nerv_train_and_resumes_from_its_gconf() {
    let space = Workspace::new();
    let options = "--max-iter 4 --randomize=false --dropout 0";
    space.succeed(&format!("train --dir run {options} sequences.lua"), OWN_CLASS);
    space.write("log", "");
    space.write(
        "script.lua",
        "local saved, last = arg[1], tonumber(arg[2])
        arg = { arg[3] }
        dofile('sequences.lua')
        if saved ~= 'none' then gconf = dofile(saved) end
        gconf.randomize, gconf.dropout = false, 0
        local trainer = nerv.Trainer(gconf)
        if saved == 'none' then gconf.best_cv = trainer:process('validate', false) end
        for iter = gconf.cur_iter, last do
            gconf.cur_iter = iter
            trainer:save_params(trainer:process('train', true), trainer:process('validate', false))
        end
        gconf.cur_iter = last + 1
        io.open('saved.lua', 'w'):write('return ' .. table.tostring(gconf))
        io.open('last.nerv', 'w'):write(nerv.read_file(gconf.initialized_param[1]))",
    );
    let first = space.succeed("script.lua none 2", OWN_CLASS).stdout;
    assert!(space.read("last.nerv") == space.weights("run/epoch_001.nerv"));
    assert_eq!(first + &space.succeed("script.lua saved.lua 4", OWN_CLASS).stdout, SCHEDULE);
    assert!(space.read("last.nerv") == space.weights("run/epoch_004.nerv"));
}

#[test]
fn a_missing_library_says_how_to_install_it() {
    let space = Workspace::new();
    for (module, package) in [("lfs", "lua-filesystem"), ("pl", "lua-penlight"), ("pl.path", "lua-penlight")] {
        let code = format!("package.path, package.cpath = '', '' require '{module}'");
        space.fail(1, "-e", &code, &[&format!("apt install {package}"), "luarocks"]);
    }
}

#[test]
#[ignore = "needs lfs and Penlight"]
fn a_config_that_uses_penlight_resumes() {
    let space = Workspace::new();
    let code = "require 'pl'
        local is_slow
        function nerv.Trainer:if_accept()
            file.write(path.join(gconf.working_dir, 'note'), 'x')
            gconf.lrate, is_slow = is_slow and 0.1 or gconf.lrate, true
            return true
        end";
    space.succeed("train --dir whole sequences.lua", code);
    space.succeed("train --dir parts --max-iter 1 sequences.lua", code);
    space.succeed("train --resume parts --max-iter 3", "");
    space.assert_same_runs("whole", "parts");
    assert_eq!(space.read("parts/note"), b"x");
}

#[test]
#[ignore = "needs lfs, Penlight and the digits in $NERV_DATA"]
fn the_example_scripts_learn_the_digits_and_resume() {
    let (space, data) = (Workspace::new(), common::data("digits"));
    let (data, examples) = (data.display(), common::in_project("examples/scripts_2016"));
    space.succeed(&format!("stats --frm-ext 5 ark:{data}/train.ark transform.nerv"), "");
    for (name, to_accuracy) in [("frames", 0.0), ("trainer", 100.0)] {
        let script = examples.join(name).display().to_string();
        let run =
            |options: String| space.succeed(&format!("{script}.lua {options} {script}_config.lua {data}"), "").stdout;
        let result = |log: &str, line: &str| -> f64 {
            let line = log.lines().find(|text| text.contains(line)).unwrap();
            line.rsplit(' ').next().unwrap().parse().unwrap()
        };
        let first = run(format!("--dir {name} --max-iter 1 --lrate 0.3"));
        let second = run(format!("--dir {name}_on --resume-from {name}/iter_2.meta --max-iter 2"));
        assert_eq!(result(&second, "at the start"), result(&first, "epoch 1:"), "{name}");
        assert_has(&second, &["epoch 2: lrate 0.3,"]);
        assert!((to_accuracy - result(&second, "at the end")).abs() > 65.0, "{second}");
    }
}
