//! Data folders, plain folders and lists of files.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::Result;
use nerv::audio::{Corpus, Playback, Transcripts};
use nerv::formats::segments::Segment;
use proptest::prelude::*;

use crate::common::{assert_has, seeded};
use crate::sounds::{samples_of, wav, write_wav};

struct Folder(tempfile::TempDir);

impl Folder {
    /// A file whose name ends in .wav becomes one second at 1 kHz, whose samples count from 0. In the others, `HERE`
    /// stands for the folder.
    fn with(files: &[(&str, &str)]) -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        for (name, text) in files {
            let path = folder.path(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            if name.to_lowercase().ends_with(".wav") {
                write_wav(path, 1000, &(0..1000).map(|n| n as f32).collect::<Vec<_>>());
            } else {
                fs::write(path, text.replace("HERE", folder.0.path().to_str().unwrap())).unwrap();
            }
        }
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn open(&self) -> Result<Corpus> {
        Corpus::open(self.0.path().as_os_str().as_bytes(), Transcripts::Required)
    }
}

/// For each utterance, "key/speaker/transcript/first sample+samples".
fn describe(corpus: Result<Corpus>) -> Result<Vec<String>> {
    let corpus = corpus?;
    let lines = corpus.iter().map(|utterance| {
        let utterance = utterance?;
        let samples = samples_of(corpus.sound(&utterance, Playback::default())?)?;
        let names = [utterance.key, utterance.speaker, utterance.transcript.unwrap_or(b"-".into())].join(&b'/');
        Ok(format!("{}/{}+{}", String::from_utf8(names)?, samples[0], samples.len()))
    });
    lines.collect()
}

fn described(files: &[(&str, &str)]) -> Vec<String> {
    describe(Folder::with(files).open()).unwrap()
}

fn refusal(files: &[(&str, &str)]) -> String {
    format!("{:#}", describe(Folder::with(files).open()).unwrap_err())
}

#[test]
fn a_data_folder_is_joined_by_key_in_the_order_of_its_scp() {
    let found = described(&[
        ("my audio/a.wav", ""),
        ("wav.scp", "\u{feff}b\tmy audio/a.wav\r\n\r\na cat 'HERE/my audio/a.wav' |\r\nc HERE/my audio/a.wav"),
        ("text", "a  grüß\u{a0}dich \r\nc\r\nb\u{a0}YES\r\n"),
        ("utt2spk", "a ann\nb bob\nz zoe\n"),
    ]);
    assert_eq!(found, ["b/bob/YES/0+1000", "a/ann/grüß dich/0+1000", "c/c//0+1000"]);
}

#[test]
fn segments_run_the_command_of_their_recording_once() {
    let folder = Folder::with(&[
        ("a.wav", ""),
        ("wav.scp", "r echo r >> HERE/log; cat HERE/a.wav |\ns echo s >> HERE/log; cat HERE/a.wav |\nidle false |\n"),
        ("segments", "u r 0.1 0.25\nv s 0.5 -1\nw r 0.9 1.02 0\n"),
        ("text", "u A\nv B\nw C\n"),
    ]);
    assert_eq!(describe(folder.open()).unwrap(), ["u/u/A/100+150", "v/v/B/500+500", "w/w/C/900+100"]);
    assert_eq!(fs::read_to_string(folder.path("log")).unwrap(), "r\ns\n");
}

#[test]
fn only_a_corpus_takes_the_segments_beside_its_scp() {
    let folder = Folder::with(&[("a.wav", ""), ("wav.scp", "r a.wav\n"), ("segments", "u r 0.1 0.2\n")]);
    let (name, segments) = (format!("scp:{}", folder.path("wav.scp").display()), folder.path("segments"));
    assert_eq!(describe(Corpus::open(name.as_bytes(), Transcripts::Ignored)).unwrap(), ["u/u/-/100+100"]);
    assert_eq!(describe(Corpus::of_script(name.as_bytes(), None)).unwrap(), ["r/r/-/0+1000"]);
    let segments = Some(segments.as_os_str().as_bytes());
    assert_eq!(describe(Corpus::of_script(name.as_bytes(), segments)).unwrap(), ["u/u/-/100+100"]);
}

#[test]
fn an_scp_may_point_into_an_archive() {
    let folder = Folder::with(&[("wav.scp", "a wav.ark:2\nb wav.ark:52\n"), ("text", "a A\nb B\n")]);
    fs::write(folder.path("wav.ark"), [&b"a "[..], &wav(8000, &[1.0, 2.0]), b"b ", &wav(8000, &[3.0])].concat())
        .unwrap();
    assert_eq!(describe(folder.open()).unwrap(), ["a/a/A/1+2", "b/b/B/3+1"]);
}

#[test]
fn a_fault_in_a_data_folder_names_the_utterance_and_the_cause() {
    let cases: [(&str, &str, &str, &[&str]); 12] = [
        ("a a.wav\nb a.wav", "", "a X", &["wav.scp: line 2", "\"b\" has audio but no transcript"]),
        ("a a.wav", "", "a X\nb Y\nc Z", &["text: line 2", "\"b\" has a transcript but no audio", "1 more"]),
        ("a a.wav\n\na a.wav", "", "a X", &["wav.scp", "\"a\" stands twice, in lines 1 and 3"]),
        ("a lost.wav", "", "a X", &["utterance \"a\"", "cannot find lost.wav"]),
        ("a", "", "a X", &["utterance \"a\"", "name is missing"]),
        ("a exit 4 |", "", "a X", &["utterance \"a\"", "`exit 4` failed"]),
        ("a head -c 100 HERE/a.wav |", "", "a X", &["utterance \"a\"", "cut short"]),
        ("r a.wav", "a r 0.5 2", "a X", &["utterance \"a\"", "ends at 2 s, past the end", "1.000 s"]),
        ("r a.wav", "a r 1.1 -1", "a X", &["utterance \"a\"", "starts at 1.1 s, past the end"]),
        ("r a.wav", "a r 0.5 0.5", "a X", &["segments: line 1", "utterance \"a\"", "empty"]),
        ("r a.wav", "a q 0 1", "a X", &["utterance \"a\"", "recording \"q\" is not in"]),
        ("", "", "", &["no recordings"]),
    ];
    for (script, segments, text, parts) in cases {
        let files = [("a.wav", ""), ("wav.scp", script), ("text", text), ("segments", segments)];
        assert_has(&refusal(&files[..if segments.is_empty() { 3 } else { 4 }]), parts);
    }
}

#[test]
fn a_plain_folder_has_transcripts_beside_its_recordings_or_in_lists() {
    let beside = [("b c.WAV", ""), ("b c.txt", "two\r\nlines\r\n"), ("in/a.wav", ""), ("in/a.lab", "")];
    let others = [("README.txt", "Hello"), ("._b c.wav", "")];
    assert_eq!(described(&[&beside[..], &others].concat()), ["b_c/b_c/two lines/0+1000", "a/a//0+1000"]);
    let listed = [("text", "a.wav A\n"), ("audio/a.wav", ""), ("1/1-2.wav", ""), ("1/1.trans.txt", "1-2 B\n")];
    assert_eq!(described(&listed), ["1-2/1-2/B/0+1000", "a/a/A/0+1000"]);
    let folder = Folder::with(&[("ann/1.wav", ""), ("ann/1.txt", "A"), ("bob/1.wav", ""), ("bob/1.txt", "B")]);
    std::os::unix::fs::symlink("..", folder.path("ann/up")).unwrap();
    assert_eq!(describe(folder.open()).unwrap(), ["ann/1/ann/1/A/0+1000", "bob/1/bob/1/B/0+1000"]);
}

#[test]
fn a_fault_in_a_plain_folder_names_the_utterance_and_the_cause() {
    let with = |more| refusal(&[("a.wav", ""), ("a.txt", "A"), more]);
    assert_has(&with(("b.wav", "")), &["\"b\" has audio", "no transcript", "b.txt"]);
    assert_has(&with(("b.txt", "B")), &["\"b\" has a transcript", "no audio"]);
    assert_has(&with(("text", "b B")), &["\"b\" has a transcript but no audio"]);
    assert_has(&with(("a.flac", "")), &["\"a\" stands twice", "a.flac", "a.wav"]);
    assert_has(&refusal(&[("text", "a A")]), &["neither a wav.scp nor recordings"]);
}

#[test]
fn files_keep_their_order_and_take_their_names_as_keys() {
    let folder = Folder::with(&[("b.wav", ""), ("a.wav", "")]);
    let open = |names: &[&str]| {
        let paths: Vec<_> = names.iter().map(|name| folder.path(name).into_os_string().into_encoded_bytes()).collect();
        describe(Corpus::open_all(&paths, Transcripts::Ignored)).map_err(|error| format!("{error:#}"))
    };
    assert_eq!(open(&["b.wav", "a.wav"]).unwrap(), ["b/b/-/0+1000", "a/a/-/0+1000"]);
    assert_has(&open(&["a.wav", "a.wav"]).unwrap_err(), &["stands twice"]);
    assert_has(&open(&["a.wav", "c.wav"]).unwrap_err(), &["c.wav", "No such file"]);
}

#[test]
fn a_long_list_keeps_each_transcript_with_its_key() {
    const COUNT: usize = 20_000;
    let script: String = (0..COUNT).map(|n| format!("speaker-{n} decode {n} |\n")).collect();
    let text: String = (0..COUNT).rev().map(|n| format!("speaker-{n} THE NUMBER {n}\n")).collect();
    let corpus = Folder::with(&[("wav.scp", &script), ("text", &text)]).open().unwrap();
    assert_eq!(corpus.len(), COUNT);
    for n in (0..COUNT).rev().step_by(7) {
        assert_eq!(corpus.get(n).unwrap().transcript.unwrap(), format!("THE NUMBER {n}").as_bytes());
    }
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn a_segment_is_taken_only_if_it_is_a_stretch_of_time(
        start in prop_oneof![any::<f64>(), -1.0..9.0, Just(f64::NAN)],
        end in prop_oneof![any::<f64>(), -1.0..9.0, Just(-1.0), Just(f64::INFINITY)],
    ) {
        let is_stretch = start >= 0.0 && (end == -1.0 || end > start && end.is_finite());
        let expected = Segment { recording: b"r", start, end: (end != -1.0).then_some(end), channel: None };
        let line = format!("r\t{start}  {end:e}");
        prop_assert_eq!(Segment::parse(line.as_bytes()).ok(), is_stretch.then_some(expected));
    }
}
