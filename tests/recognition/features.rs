//! Kaldi's fbank and MFCC features, and `nerv features` (docs/audio.md).

use std::f64::consts::TAU;
use std::fs;
use std::io::Cursor;
use std::process::Command;

use nerv::audio::features::{Extractor, OPTIONS, Options, Window};
use nerv::formats::kaldi::config;
use nerv::formats::stream::{Lines, Stream};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;
use tempfile::TempDir;

use crate::common::{assert_has, in_project, nerv, run, succeed};
use crate::sounds::{tone, wav_around, write_wav};

fn noise(random: &mut Pcg64, count: usize) -> Vec<f32> {
    (0..count).map(|_| random.random_range(-3000..4000) as f32).collect()
}

/// The keys of a text archive, each with its rows.
fn matrices(archive: &str) -> Vec<(&str, Vec<Vec<f32>>)> {
    let row = |line: &str| line.split_whitespace().map(|number| number.parse().unwrap()).collect();
    let entries = archive.split(']').filter_map(|entry| entry.split_once('['));
    entries.map(|(key, rows)| (key.trim(), rows.trim().lines().map(row).collect())).collect()
}

/// A folder whose wav.scp lists `a`, which is a fifth of a second of noise, and `b`, which is half of that.
fn corpus() -> TempDir {
    let (folder, mut random) = (tempfile::tempdir().unwrap(), Pcg64::seed_from_u64(1));
    write_wav(folder.path().join("a.wav"), 16000, &noise(&mut random, 3200));
    write_wav(folder.path().join("b.wav"), 16000, &noise(&mut random, 1600));
    write(&folder, "wav.scp", "a a.wav\nb cat b.wav |\n");
    folder
}

fn write(folder: &TempDir, name: &str, text: &str) {
    fs::write(folder.path().join(name), text).unwrap();
}

fn features(folder: &TempDir, words: &str) -> Command {
    let mut command = nerv();
    command.current_dir(folder).arg("features").args(words.split_whitespace());
    command
}

fn archive(folder: &TempDir, options: &str) -> String {
    succeed(features(folder, options).args(["scp:wav.scp", "ark,t:-"]))
}

#[track_caller]
fn refused(folder: &TempDir, words: &str, parts: &[&str]) {
    let outcome = run(&mut features(folder, words));
    assert!(matches!(outcome.status, Some(1 | 2)), "{words}: {:?}", outcome.status);
    assert_has(&outcome.stderr, parts);
}

/// tests/kaldi/feature_samples.sh makes the samples.
#[test]
fn the_values_are_kaldis() {
    let samples = fs::read_to_string(in_project("tests/files/features/kaldi.txt")).unwrap();
    assert_eq!(matrices(&samples).len(), 10);
    for (options, wanted) in matrices(&samples) {
        let operands = ["--dither=0", "tests/files/features/voice.wav", "ark,t:-"];
        let printed = succeed(nerv().arg("features").args(options.split(',')).args(operands));
        let found = &matrices(&printed)[0].1;
        assert_eq!((found.len(), found[0].len()), (wanted.len(), wanted[0].len()), "{options}");
        for (found, wanted) in found.concat().into_iter().zip(wanted.concat()) {
            assert!((found - wanted).abs() < 5e-4 + 1e-5 * wanted.abs(), "{options}: {found} is not {wanted}");
        }
    }
}

/// The log mel energies of frame `t` by their definition, for a rectangular window and no padding.
fn plain_frame(options: &Options, samples: &[f32], t: usize) -> Vec<f64> {
    let (length, shift, count) = (options.length(), options.shift(), samples.len() as isize);
    let start =
        (t * shift) as isize + if options.snip_edges { 0 } else { (shift / 2) as isize - (length / 2) as isize };
    let sample = |mut place: isize| {
        while !(0..count).contains(&place) {
            place = if place < 0 { -1 - place } else { 2 * count - 1 - place };
        }
        f64::from(samples[place as usize])
    };
    let frame: Vec<f64> = (start..).take(length).map(sample).collect();
    let mean = frame.iter().sum::<f64>() / length as f64;
    let power = |line: usize| {
        let term = |k: usize| frame[k] - mean - 0.97 * (frame[k.saturating_sub(1)] - mean);
        let part =
            |wave: fn(f64) -> f64| (0..length).map(move |k| term(k) * wave(TAU * (k * line) as f64 / length as f64));
        part(f64::cos).sum::<f64>().powi(2) + part(f64::sin).sum::<f64>().powi(2)
    };
    let (mel, rate) = (|hertz: f64| (1.0 + hertz / 700.0).ln(), f64::from(options.sample_frequency));
    let step = (mel(rate / 2.0) - mel(20.0)) / (options.num_mel_bins + 1) as f64;
    let place = |line: usize| (mel(rate * line as f64 / length as f64) - mel(20.0)) / step;
    let energy = |bin: usize| {
        (0..length / 2).map(|line| power(line) * (1.0 - (place(line) - bin as f64).abs()).max(0.0)).sum::<f64>()
    };
    (1..=options.num_mel_bins).map(|bin| energy(bin).ln()).collect()
}

#[test]
fn blocks_of_any_size_give_the_frames_of_the_definition() {
    let mut random = Pcg64::seed_from_u64(2);
    for _ in 0..150 {
        let options = Options {
            sample_frequency: 1000,
            frame_length: random.random_range(16..30) as f64,
            frame_shift: random.random_range(3..40) as f64,
            snip_edges: random.random(),
            num_mel_bins: random.random_range(3..6),
            window_type: Window::Rectangular,
            round_to_power_of_two: false,
            dither: 0.0,
            ..Options::default()
        };
        let count = random.random_range(8..120);
        let samples = noise(&mut random, count);
        for dither in [0.0, 1.0] {
            let mut extractor = Extractor::new(&Options { dither, ..options.clone() }).unwrap();
            let (whole, mut streamed) = (extractor.compute(1, b"key", &samples), Vec::new());
            extractor.start(1, b"key");
            samples.chunks(random.random_range(1..20)).for_each(|block| extractor.push(block, &mut streamed));
            extractor.finish(&mut streamed);
            assert_eq!(streamed, whole.values, "{options:?}");
            assert_eq!(whole.count() as u64, options.frame_count(count as u64));
            for (t, row) in whole.rows().enumerate().filter(|_| dither == 0.0) {
                let wanted = plain_frame(&options, &samples, t);
                assert!(row.iter().zip(&wanted).all(|(&x, y)| (f64::from(x) - y).abs() < 1e-3), "{row:?} {wanted:?}");
            }
        }
    }
}

#[test]
fn dither_is_white_noise_of_its_deviation() {
    let options = Options { dither: 3.0, use_energy: Some(true), ..Options::default() };
    let silence = Extractor::new(&options).unwrap().compute(1, b"a", &[0.0; 64000]);
    let mean = |rows: &mut dyn Iterator<Item = f32>| rows.sum::<f32>() / silence.count() as f32;
    let variance = mean(&mut silence.rows().map(|row| row[0].exp() / 399.0));
    assert!((variance - 9.0).abs() < 0.1, "{variance}");
    // Uniform noise of the same variance has the same spectrum.
    let mut random = Pcg64::seed_from_u64(3);
    let hiss: Vec<f32> = (0..64000).map(|_| random.random_range(-1.0..1.0) * 27f32.sqrt()).collect();
    let hiss = Extractor::new(&Options { dither: 0.0, ..options }).unwrap().compute(1, b"a", &hiss);
    for bin in 1..24 {
        assert!(mean(&mut silence.rows().zip(hiss.rows()).map(|(a, b)| a[bin] - b[bin])).abs() < 0.25, "{bin}");
    }
}

#[test]
fn dither_follows_from_the_seed_and_the_key() {
    let folder = corpus();
    write(&folder, "wav.scp", "a a.wav\nb a.wav\n");
    let first = archive(&folder, "");
    assert_ne!(matrices(&first)[0].1, matrices(&first)[1].1);
    assert_ne!(archive(&folder, "--seed 2"), first);
    write(&folder, "wav.scp", "b a.wav\n");
    assert_eq!(matrices(&archive(&folder, ""))[0], matrices(&first)[1]);
}

#[test]
fn the_command_line_overrides_config_files_as_people_save_them() {
    let folder = corpus();
    let text = "\u{feff}# for the telephone\r\n\r\n --Num_Mel_Bins = 30 # more\r\n--use-energy\r\n--subtract-mean=T\r\n\
                --sample-frequency=16000.0\r\n--high-freq -400\r\n--allow-downsample=true\r\n--dither=5";
    write(&folder, "one.conf", text);
    write(&folder, "two.conf", "--dither=0\n--low-freq=99\n");
    assert_eq!(
        archive(&folder, "--low_freq 40 --config=one.conf --config two.conf"),
        archive(&folder, "--num-mel-bins=30 --use-energy --subtract-mean --high-freq -400 --dither=0 --low-freq=40")
    );
}

#[test]
fn bad_options_are_named() {
    let folder = corpus();
    write(&folder, "typo.conf", "--dither=0\n--num-mel-bin=40\n");
    write(&folder, "shell.conf", "beam=13\n");
    write(&folder, "mfcc.conf", "--num-ceps=20\n");
    for (options, part) in [
        ("--config=typo.conf", "typo.conf: line 2: \"num-mel-bin\" is not among the options"),
        ("--config=typo.conf", "did you mean num-mel-bins?"),
        ("--config=shell.conf", "line 1: \"beam=13\" is no option"),
        ("--config=none.conf", "none.conf"),
        ("--config=mfcc.conf", "num-ceps is an option of the kind mfcc"),
        ("--kind=plp", "one of fbank, mfcc"),
        ("--kind=mfcc --num-ceps=24", "num-ceps must be 1 to num-mel-bins"),
        ("--num-mel-bins=200", "num-mel-bins is too large"),
        ("--num-mel-bins=2.5", "whole number"),
        ("--dither=nan", "dither must be a number"),
        ("--snip-edges=perhaps", "true or false"),
        ("--frame-shift=0.01", "0 samples at 16000 Hz"),
        ("--frame-length=1e9", "frame-length"),
        ("--high-freq=9000", "half the rate"),
        ("--vtln-warp=0", "too far from 1"),
        ("--channel=1", "channel"),
        ("--output-format=htk", "kaldi"),
    ] {
        refused(&folder, &format!("{options} scp:wav.scp ark:out.ark"), &[part]);
    }
    assert!(!folder.path().join("out.ark").exists());
}

#[test]
fn any_config_gives_features_or_an_error_of_one_line() {
    const VALUES: [&str; 12] = ["", "=", "=0", "=1", "=-1", "=0.9", "=7", "=300", "=1e30", "=mfcc", "=false", "\u{0}#"];
    let (mut random, mut accepted) = (Pcg64::seed_from_u64(4), 0);
    for _ in 0..1000 {
        let mut line = |_| {
            format!("--{}{}\n", OPTIONS[random.random_range(0..OPTIONS.len())][0], VALUES[random.random_range(0..12)])
        };
        let (text, mut pairs) = ((0..2).map(&mut line).collect::<String>(), Vec::new());
        let mut options = Options::default();
        let read = config::read(Lines::new(Stream::stored(Cursor::new(text.clone())).unwrap()), |setting| {
            pairs.push((setting.name.clone(), setting.value.clone().unwrap_or("true".into())));
            Ok(())
        });
        match read.and_then(|()| options.apply(&pairs)).and_then(|()| Extractor::new(&options)) {
            Err(error) => assert!(!format!("{error:#}").contains('\n'), "{text}"),
            Ok(mut extractor) => {
                assert_eq!(extractor.compute(1, b"", &[7.0; 500]).count() as u64, options.frame_count(500), "{text}");
                accepted += 1;
            }
        }
    }
    assert!(accepted > 50, "{accepted}");
}

#[test]
fn audio_at_another_rate_is_resampled() {
    let folder = corpus();
    write_wav(folder.path().join("a.wav"), 16000, &tone(1000.0, 16000, 0.2));
    write_wav(folder.path().join("b.wav"), 44100, &tone(1000.0, 44100, 0.2));
    let outcome = run(&mut features(&folder, "scp:wav.scp ark,t:-"));
    assert_has(&outcome.stderr, &["\"b\" has 44100 Hz"]);
    let [(_, a), (_, b)] = &matrices(&outcome.stdout)[..] else { panic!("{}", outcome.stdout) };
    assert_eq!((a.len(), b.len()), (18, 18));
    let peak = (0..23).max_by(|&i, &j| a[9][i].total_cmp(&a[9][j])).unwrap();
    assert!((a[9][peak] - b[9][peak]).abs() < 0.02);
}

#[test]
fn the_first_channel_is_taken_unless_another_is_named() {
    let (folder, mut random) = (corpus(), Pcg64::seed_from_u64(5));
    let both = noise(&mut random, 1600);
    let bytes: Vec<u8> = both.iter().flat_map(|&sample| (sample as i16).to_le_bytes()).collect();
    fs::write(folder.path().join("b.wav"), wav_around(1, 16, 2, 16000, &bytes)).unwrap();
    write(&folder, "wav.scp", "a a.wav\n");
    for (first, option) in [(0, ""), (1, "--channel=1")] {
        write_wav(folder.path().join("a.wav"), 16000, &both[first..].iter().step_by(2).copied().collect::<Vec<_>>());
        let stereo = succeed(&mut features(&folder, &format!("--dither=0 {option} b.wav ark,t:-")));
        assert_eq!(matrices(&stereo)[0].1, matrices(&archive(&folder, "--dither=0"))[0].1);
    }
}

#[test]
fn segments_durations_and_short_utterances() {
    let folder = corpus();
    write(&folder, "segments", "long a 0.01 0.11\nshort a 0.1 0.11\n");
    let whole = archive(&folder, "--dither=0");
    let cut = archive(&folder, "--dither=0 --segments=segments --write-utt2dur=ark,t:utt2dur");
    assert_eq!(matrices(&cut), [("long", matrices(&whole)[0].1[1..9].to_vec()), ("short", Vec::new())]);
    assert_eq!(fs::read_to_string(folder.path().join("utt2dur")).unwrap(), "long 0.1\nshort 0.01\n");
    assert_eq!(succeed(&mut features(&folder, "--dither=0 . ark,t:-")), cut);
    assert_eq!(matrices(&archive(&folder, "--dither=0 --min-duration=0.15")), matrices(&whole)[..1]);
    refused(&folder, "--min-duration=9 scp:wav.scp ark:out.ark", &["\"b\" lasts 0.1 s", "nothing is written"]);
}

#[test]
fn each_speaker_may_have_a_warp() {
    let folder = corpus();
    write(&folder, "utt2spk", "a ann\nb bob\n");
    write(&folder, "warps", "bob 1\nann 0.9\n");
    let mapped = archive(&folder, "--vtln-map=ark:warps --utt2spk=ark:utt2spk");
    assert_eq!(matrices(&mapped)[0], matrices(&archive(&folder, "--vtln-warp=0.9"))[0]);
    assert_eq!(matrices(&mapped)[1], matrices(&archive(&folder, ""))[1]);
    refused(&folder, "--vtln-map=ark:warps scp:wav.scp ark:-", &["utterance \"a\"", "no warp"]);
}

#[test]
fn a_bad_recording_leaves_the_old_archive_unless_the_scp_is_permissive() {
    let folder = corpus();
    write(&folder, "b.wav", "");
    write(&folder, "out.ark", "old");
    refused(&folder, "scp:wav.scp ark:out.ark", &["utterance \"b\""]);
    assert_eq!(fs::read(folder.path().join("out.ark")).unwrap(), b"old");
    let outcome = run(&mut features(&folder, "scp,p:wav.scp ark,t:-"));
    assert_eq!((outcome.status, matrices(&outcome.stdout).len()), (Some(0), 1));
    assert_has(&outcome.stderr, &["utterance \"b\"", "written: 1 of 2"]);
}

#[test]
fn no_output_replaces_an_input() {
    let folder = corpus();
    write(&folder, "my.conf", "--dither=0\n");
    for outputs in ["ark:a.wav", "ark:b.wav", "ark,scp:out,wav.scp", "ark:my.conf", "ark:- --write-utt2dur=ark:a.wav"] {
        refused(&folder, &format!("--config=my.conf scp:wav.scp {outputs}"), &["would overwrite"]);
    }
    refused(&folder, "scp:wav.scp ark:out --write-utt2dur=ark,t:./out", &["would overwrite the features"]);
    assert_eq!(matrices(&archive(&folder, "--config=my.conf")).len(), 2);
}
