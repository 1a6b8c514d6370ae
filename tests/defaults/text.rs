//! Text and CSV files, in the templates and the examples (docs/text.md).

use std::io::Cursor;

use nerv::formats::sheet::{Sheet, write_row};
use nerv::formats::stream::{Lines, Stream};
use proptest::collection::vec;
use proptest::prelude::*;

use crate::common::{metrics, seeded};
use crate::language_models::scores;
use crate::project::Project;

/// The line of names and the rows of the classifier's training file, sorted by class.
fn sorted_rows(project: &Project) -> (String, Vec<String>) {
    let mut rows: Vec<String> = project.text("data/train.csv").lines().map(|line| format!("{line}\n")).collect();
    let names = rows.remove(0);
    rows.sort_by_key(|row| row.rsplit(',').next().unwrap().to_owned());
    (names, rows)
}

#[test]
fn each_way_to_save_a_table_gives_the_same_model() {
    let project = Project::new("classifier");
    let plain = project.text("data/valid.csv");
    let indexed = |name: &str| -> String {
        let index = |k: usize| if k == 0 { name.into() } else { (k - 1).to_string() };
        plain.lines().enumerate().map(|(k, line)| format!("{},{line}\n", index(k))).collect()
    };
    let german = format!("Ringe;;;\r\n{}", plain.replace(',', ";").replace('.', ",").replace('\n', ";\r\n"));
    let forms = [plain.clone(), plain.replace(',', "\t"), german, indexed(""), indexed("index")];
    let models = forms.iter().enumerate().map(|(k, form)| {
        project.write(&format!("{k}.csv"), form);
        project.succeed(&format!("nerv train --dir {k} --max-iter 1 --train-file {k}.csv config.lua"));
        project.read(&format!("{k}/best.nerv"))
    });
    let models: Vec<_> = models.collect();
    assert!(models.iter().all(|model| *model == models[0]));

    project.edit("data/train.csv", "inner", "Inner");
    project.fail(1, "nerv train --dir run config.lua", &["data/train.csv", "\"Inner\"", "\"inner\""]);
}

#[test]
fn a_sorted_table_longer_than_the_buffer_is_learnt() {
    let project = Project::new("classifier");
    let (names, rows) = sorted_rows(&project);
    project.write("data/train.csv", names + &rows.concat());
    project.succeed("nerv train --dir run --buffer-size 64 config.lua");
    assert!(metrics(&project.path("run"), "validate").iter().any(|&error| error < 8.0));
}

#[test]
fn prediction_needs_only_the_model_and_prints_csv() {
    let project = Project::new("classifier");
    let dropout =
        "['nerv.DropoutLayer'] = { drop = { dim_in = { hidden }, dim_out = { hidden }, dropout_rate = 0.3 } }";
    project.edit("config.lua", "['nerv.ReluLayer']", &format!("{dropout}, ['nerv.ReluLayer']"));
    project.edit("config.lua", "{ 'relu[1]', 'scores[1]' }", "{ 'relu[1]', 'drop[1]' }, { 'drop[1]', 'scores[1]' }");
    project.write("mine.csv", project.text("data/valid.csv").replace("inner", "\"5\"\" disk, hard\""));
    project.succeed("nerv train --dir run --hidden-size 50 --train-file mine.csv --valid-file mine.csv config.lua");
    project.succeed("rm -r data mine.csv");

    project.write("new.csv", format!("x,y,height\n{}", "0,0,500\n".repeat(20)));
    let printed = project.succeed("nerv predict.lua run new.csv");
    let first = printed.split_inclusive('\n').next().unwrap();
    assert!(first.starts_with("\"5\"\" disk, hard\",") && printed == first.repeat(20), "{printed}");
    assert_eq!(project.succeed("nerv predict.lua run/best.nerv new.csv"), printed);
}

#[test]
fn a_language_model_keeps_its_own_words() {
    let project = Project::new("lm");
    project.write("mine.txt", b"caf\xe9 \xce\xd2 \xc2\xa0\n".repeat(300));
    project.succeed("nerv train --dir run --hidden-size 16 --train-file mine.txt --valid-file mine.txt config.lua");
    project.succeed("nerv sample.lua run/best.nerv 5 > sampled");
    assert!(project.read("sampled").split(|&byte| byte == b'\n').any(|line| line == b"caf\xe9 \xce\xd2 \xc2\xa0"));
    let printed = project.succeed("nerv eval --model run/best.nerv --dataset mine.txt config.lua");
    assert!(printed.split_whitespace().last().unwrap().parse::<f64>().unwrap() < 1.2, "{printed}");
}

#[test]
fn unknown_words_are_learnt_and_each_hypothesis_has_a_score() {
    let project = Project::empty();
    project.write("text", (0..300).map(|k| format!("we met name{k}\n")).collect::<String>());
    let options = "--width 8 --depth 1 --batch-size 2 --by-sentence true --optimizer adamw --lrate 0.03";
    project.succeed(&format!("nerv train --dir run {options} $EXAMPLES/word_lm/small.lua text text"));
    let scores = scores(&project.succeed("printf 'we met zed\\n\\n \\n' | nerv $EXAMPLES/word_lm/score.lua run"));
    assert!(scores.len() == 3 && scores[0] > -2.0 && scores[1] < -2.0 && scores[1] == scores[2], "{scores:?}");
}

#[test]
fn a_vocabulary_beyond_the_limit_of_a_chunks_header_is_saved() {
    let project = Project::empty();
    let word = |k: usize| format!("{}{k}", "я".repeat(500));
    project.write("text", (0..17_000).map(|k| word(k) + "\n").collect::<String>());
    project.write("last", word(9999));
    let options = "--width 1 --depth 1 --batch-size 1 --vocab-size 20000 --max-iter 0";
    project.succeed(&format!("nerv train --dir run {options} $EXAMPLES/word_lm/small.lua text last"));
    assert_eq!(project.succeed("nerv $EXAMPLES/word_lm/score.lua run/best.nerv last").split('\t').nth(1), Some("0"));
}

#[test]
fn a_word_model_without_a_record_is_scored_sampled_and_evaluated() {
    let project = Project::empty();
    project.write("text", "the café opened\n");
    let model = crate::common::in_project("tests/files/word_lm_without_record.nerv");
    std::fs::copy(model, project.path("old.nerv")).unwrap();
    let score = scores(&project.succeed("nerv $EXAMPLES/word_lm/score.lua old.nerv text"))[0];
    assert!((score + 0.0656).abs() < 1e-3, "{score}");
    assert_eq!(project.succeed("nerv $EXAMPLES/word_lm/sample.lua old.nerv -t 0 -n 1"), "the café opened\n");
    let printed = project.succeed("nerv eval --batch-size 1 --model old.nerv $EXAMPLES/word_lm/small.lua text text");
    let perplexity: f64 = printed.split_whitespace().last().unwrap().parse().unwrap();
    assert!((perplexity.ln() * 4.0 + score).abs() < 1e-3, "{printed}");
}

#[test]
fn the_trainer_example_counts_every_word_and_converges() {
    let project = Project::empty();
    let words: String = (0..200).map(|k| format!("w{k}\r\n")).collect();
    project.write("vocab", format!("\u{feff}</s>\r\n<unk>\r\n{words}"));
    let sentence = |k: usize| (k..k + 20).map(|n| format!(" w{}", n % 200)).collect::<String>() + "\n";
    project.write("ptb.train.txt", (0..600).map(|k| sentence(7 * k)).collect::<String>());
    project.write("ptb.valid.txt", sentence(3) + "w1 w2 new\n");
    let printed = project.succeed("nerv train --dir run --test=false $EXAMPLES/trainer_lm/config.lua .");
    assert!(printed.contains("validate: 25 words") && project.last_error() < 200.0, "{printed}");
    assert!(metrics(&project.path("run"), "train").iter().all(|&error| error < 3000.0), "{printed}");
}

#[test]
#[ignore = "needs Penn Treebank in $NERV_DATA/ptb"]
fn the_trainer_example_converges_on_penn_treebank() {
    let project = Project::empty();
    for seed in 1..=3 {
        let options = format!("--dir {seed} --seed {seed} --max-iter 1 --test=false");
        project.succeed(&format!("nerv train {options} $EXAMPLES/trainer_lm/config.lua $NERV_DATA/ptb 500"));
        assert!(metrics(&project.path(&seed.to_string()), "train")[0] < 3000.0);
    }
}

#[test]
fn a_failed_new_leaves_nothing() {
    let project = Project::empty();
    project.write(".nerv", "");
    project.fail(1, "nerv new .", &["cannot make the folder", ".nerv"]);
    assert_eq!(project.succeed("ls -A"), ".nerv\n");
}

fn read_sheet(bytes: Vec<u8>) -> anyhow::Result<Sheet> {
    Sheet::read(Lines::new(Stream::stored(Cursor::new(bytes))?))
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn written_cells_are_read_back(rows in vec((-1e6..1e6, "[ab=+@(',;\t\"\n é]{0,8}"), 1..6)) {
        let mut bytes = write_row(&["x", "name"]).unwrap();
        rows.iter().for_each(|(x, name)| bytes.extend(write_row(&[&f64::to_string(x), name.trim()]).unwrap()));
        let sheet = read_sheet(bytes).unwrap();
        prop_assert_eq!(sheet.lines.len(), rows.len());
        for (k, (x, name)) in rows.iter().enumerate() {
            prop_assert_eq!((sheet.number(k, 0).unwrap(), sheet.text(k, 1).unwrap()), (*x, name.trim().as_bytes()));
        }
    }

    #[test]
    fn each_dialect_gives_the_same_numbers(
        rows in (1..5usize).prop_flat_map(|width| vec(vec(-99_999..99_999, width), 1..6)),
        (separator, mark) in prop::sample::select(&[(",", "."), (";", ","), (";", "."), ("\t", "."), ("\t", ",")][..]),
        title in prop::sample::select(&["", "A title\n", "A title\n\n"][..]),
        end in prop::sample::select(&["\n", "\r\n", "\r", "\n\n"][..]),
        has_index: bool,
    ) {
        let line = |index: String, cells: Vec<String>| {
            let cells: Vec<String> = has_index.then_some(index).into_iter().chain(cells).collect();
            format!("{}{separator}kind{end}", cells.join(separator))
        };
        let mut text = title.to_owned() + &line(String::new(), (0..rows[0].len()).map(|k| format!("x{k}")).collect());
        for (k, row) in rows.iter().enumerate() {
            let cells = row.iter().map(|&x| (f64::from(x) / 100.0).to_string().replace('.', mark));
            text += &line(k.to_string(), cells.collect());
        }
        let sheet = read_sheet(text.into_bytes()).unwrap();
        prop_assert_eq!((sheet.lines.len(), sheet.names.len()), (rows.len(), rows[0].len() + 1));
        for (k, row) in rows.iter().enumerate() {
            for (column, &x) in row.iter().enumerate() {
                prop_assert_eq!(sheet.number(k, column).unwrap(), f64::from(x) / 100.0);
            }
        }
    }

    #[test]
    fn any_table_is_read_whole_or_refused(text in "[1a,;.\t\"\n\r ']{0,40}") {
        if let Ok(sheet) = read_sheet(text.into_bytes()) {
            prop_assert!(sheet.lines.is_sorted() && !sheet.names.is_empty());
            prop_assert!((0..sheet.lines.len()).all(|row| sheet.text(row, sheet.names.len() - 1).is_ok()));
        }
    }
}
