//! Decoding and resampling.
//!
//! The files in tests/files/audio last 9 s at 8 kHz. Sample n of ramp.flac is n / 3 - 12000 on the left and 100 on the
//! right. ffmpeg made the others from [`sweep`], and sweep-bare.mp3 has no header that tells its length.

use std::fs;
use std::os::unix::ffi::OsStrExt;

use anyhow::Result;
use nerv::audio::{Channel, Corpus, Playback, Sound, Transcripts, resample};
use proptest::prelude::*;

use crate::common::{assert_has, in_project, seeded};
use crate::sounds::{samples_of, tone, wav, wav_around};

const FIXTURES: [&str; 4] = ["ramp.flac", "sweep.mp3", "sweep-bare.mp3", "sweep.ogg"];

fn fixture(name: &str) -> Vec<u8> {
    fs::read(in_project("tests/files/audio").join(name)).unwrap()
}

fn sweep() -> Vec<f32> {
    let at = |t: f64| 8192.0 * (std::f64::consts::TAU * (200.0 + 20.0 * t) * t).sin();
    (0..72000).map(|n| at(f64::from(n) / 8000.0) as f32).collect()
}

fn play(bytes: &[u8], playback: Playback) -> Result<Vec<f32>> {
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, bytes)?;
    samples_of(Sound::open(file.path().as_os_str().as_bytes(), playback)?)
}

fn decode(bytes: &[u8]) -> Vec<f32> {
    play(bytes, Playback::default()).unwrap()
}

fn refusal(bytes: &[u8]) -> String {
    format!("{:#}", play(bytes, Playback::default()).map(|samples| samples.len()).unwrap_err())
}

/// The root of the mean square of the differences.
fn distance(a: &[f32], b: &[f32]) -> f32 {
    assert_eq!(a.len(), b.len());
    (a.iter().zip(b).map(|(a, b)| (a - b).powi(2)).sum::<f32>() / a.len() as f32).sqrt()
}

fn with_sizes(mut file: Vec<u8>, whole: u32, data: u32) -> Vec<u8> {
    file[4..8].copy_from_slice(&whole.to_le_bytes());
    file[40..44].copy_from_slice(&data.to_le_bytes());
    file
}

fn sphere(fields: &str, data: &[u8]) -> Vec<u8> {
    let header =
        format!("NIST_1A\n   1024\nchannel_count -i 1\nsample_rate -i 8000\nsample_count -i 2\n{fields}\nend_head\n");
    [format!("{header:1024}").as_bytes(), data].concat()
}

#[test]
fn every_coding_of_wav_has_the_scale_of_16_bits() {
    let cases: [(u16, u16, Vec<u8>, [f32; 2]); 8] = [
        (1, 8, vec![192, 0], [16384.0, -32768.0]),
        (1, 16, vec![1, 0, 0, 128], [1.0, -32768.0]),
        (1, 24, vec![128, 1, 0, 0, 0, 128], [1.5, -32768.0]),
        (1, 32, vec![0, 128, 1, 0, 0, 0, 0, 128], [1.5, -32768.0]),
        (3, 32, [0.5f32, -1.5].map(f32::to_le_bytes).concat(), [16384.0, -49152.0]),
        (3, 64, [0.5f64, -1.0].map(f64::to_le_bytes).concat(), [16384.0, -32768.0]),
        (6, 8, vec![0xd5, 0x2a], [8.0, -32256.0]),
        (7, 8, vec![0xff, 0x00], [0.0, -32124.0]),
    ];
    for (tag, bits, data, expected) in cases {
        assert_eq!(decode(&wav_around(tag, bits, 1, 8000, &data)), expected, "{tag}, {bits} bits");
        let mut extensible = wav_around(0xfffe, bits, 1, 8000, &data);
        extensible[16] = 40;
        extensible.splice(36..36, [&[22, 0, bits as u8, 0, 4, 0, 0, 0, tag as u8][..], &[0; 15]].concat());
        assert_eq!(decode(&extensible), expected, "extensible {tag}, {bits} bits");
    }
}

#[test]
fn wav_from_a_pipe_is_read_to_its_last_sample() {
    let samples: Vec<_> = (0..20001).map(|n| n as f32).collect();
    for (whole, data) in [(u32::MAX, u32::MAX), (0x7fff_f024, 0x7fff_f000), (0, 0), (36, 0), (0x8000_0024, 0x8000_0000)]
    {
        let file = with_sizes(wav(8000, &samples), whole, data);
        assert_eq!(decode(&file), samples);
        assert_has(&refusal(&file[..file.len() - 1]), &["cut short"]);
    }
}

#[test]
fn other_chunks_are_not_samples() {
    let mut file = wav(8000, &[1.0, 2.0]);
    file.extend(b"LIST\x04\0\0\0INFO");
    file.splice(36..36, *b"note\x03\0\0\0odd\0");
    assert_eq!(decode(&file), [1.0, 2.0]);
    let silent = with_sizes([&wav(8000, &[])[..], b"LIST\x04\0\0\0INFO"].concat(), 48, 0);
    assert_has(&refusal(&silent), &["empty"]);
}

#[test]
fn sphere_is_read_unless_it_is_compressed() {
    assert_eq!(decode(&sphere("sample_n_bytes -i 2\nsample_byte_format -s2 01", &[1, 0, 0, 1])), [1.0, 256.0]);
    assert_eq!(decode(&sphere("sample_n_bytes -i 2\nsample_byte_format -s2 10", &[1, 0, 0, 1])), [256.0, 1.0]);
    assert_eq!(decode(&sphere("sample_n_bytes -i 1\nsample_coding -s4 ulaw", &[0xff, 0])), [0.0, -32124.0]);
    let shorten = sphere("sample_n_bytes -i 2\nsample_coding -s26 pcm,embedded-shorten-v2.00", b"ajkg");
    assert_has(&refusal(&shorten), &["shorten", "sph2pipe"]);
}

#[test]
fn flac_is_exact_and_a_channel_can_be_chosen() {
    let channel = |channel| play(&fixture("ramp.flac"), Playback { channel, ..Playback::default() });
    let left: Vec<_> = (0..72000).map(|n| (n / 3 - 12000) as f32).collect();
    assert_eq!(channel(Channel::Number(0)).unwrap(), left);
    assert_eq!(channel(Channel::Number(1)).unwrap(), [100.0; 72000]);
    assert_eq!(channel(Channel::Mean).unwrap(), left.iter().map(|x| (x + 100.0) / 2.0).collect::<Vec<_>>());
    assert_has(&format!("{:#}", channel(Channel::Number(2)).unwrap_err()), &["no channel 2", "it has 2"]);
}

#[test]
fn lossy_formats_keep_the_length_and_the_timing() {
    for name in ["sweep.mp3", "sweep.ogg"] {
        // A shift of one sample would give 1,700.
        assert!(distance(&decode(&fixture(name)), &sweep()) < 600.0, "{name}");
    }
    // Without a header, the 1,105 samples of the encoder's delay stay.
    assert!(distance(&decode(&fixture("sweep-bare.mp3"))[1105..][..72000], &sweep()) < 600.0);
}

#[test]
fn a_segment_has_the_samples_of_the_whole_recording() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("wav.scp"), "r recording\n").unwrap();
    fs::write(folder.path().join("segments"), "a r 0.1 0.2\nb r 4.5 5\nc r 8.50004 -1\n").unwrap();
    for file in FIXTURES.map(fixture).into_iter().chain([wav(8000, &sweep())]) {
        fs::write(folder.path().join("recording"), &file).unwrap();
        let (corpus, whole) =
            (Corpus::open(folder.path().as_os_str().as_bytes(), Transcripts::Ignored).unwrap(), decode(&file));
        for (index, expected) in [&whole[800..1600], &whole[36000..40000], &whole[68000..]].into_iter().enumerate() {
            let sound = corpus.sound(&corpus.get(index).unwrap(), Playback::default()).unwrap();
            assert!(samples_of(sound).unwrap() == expected, "segment {index} of {:?}", &file[..4]);
        }
    }
}

#[test]
fn audio_with_missing_samples_is_refused() {
    for file in FIXTURES.map(fixture).into_iter().chain([wav(8000, &sweep())]) {
        for size in [3, 30, file.len() / 2 + 1, file.len() - 5] {
            assert_has(&refusal(&file[..size]), &["cut short"]);
        }
    }
    for mut file in FIXTURES.map(fixture) {
        let middle = file.len() / 2;
        file[middle..middle + 500].fill(0);
        assert_has(&refusal(&file), &["damaged"]);
    }
    for name in ["ramp.flac", "sweep.ogg"] {
        let mut file = fixture(name);
        let near_end = file.len() - 5;
        file[near_end] ^= 1;
        assert_has(&refusal(&file), &["cut short"]);
    }
    for name in ["sweep.mp3", "sweep.ogg"] {
        assert_has(&refusal(&fixture(name).repeat(2)), &["more audio follows"]);
    }
}

#[test]
fn what_is_not_sound_is_refused() {
    assert_has(&refusal(b""), &["empty"]);
    assert_has(&refusal(&wav(8000, &[])), &["empty"]);
    assert_has(&refusal(b"<html>Not found</html>"), &["<html>", "is not wav"]);
    assert_has(&refusal(&wav(0, &[1.0])), &["0 Hz"]);
    assert_has(&refusal(&wav_around(3, 32, 1, 8000, &f32::NAN.to_le_bytes())), &["not finite"]);
    assert_has(&refusal(&wav_around(0x11, 4, 2, 8000, &[0; 8])), &["0x11", "ffmpeg"]);
    assert_has(&refusal(&[&b"OggS"[..], &[0; 24], b"OpusHead"].concat()), &["Opus", "ffmpeg"]);
}

#[test]
fn a_command_counts_only_if_it_succeeds() {
    let run = |line: &str| samples_of(Sound::open(line.as_bytes(), Playback::default())?);
    let file = in_project("tests/files/audio/ramp.flac");
    assert_eq!(run(&format!("cat {file:?} |")).unwrap().len(), 72000);
    assert_has(&format!("{:#}", run(&format!("cat {file:?}; exit 3 |")).unwrap_err()), &["failed", "3"]);
    assert_has(&format!("{:#}", run("true |").unwrap_err()), &["true |", "empty"]);
    assert_has(&format!("{:#}", run("yes |").unwrap_err()), &["is not wav"]);
}

#[test]
fn a_resampled_tone_is_the_tone_at_the_new_rate() {
    for from in [8000, 11025, 16000, 22050, 44100, 48000] {
        for (to, speed) in [(16000, 1.0), (8000, 1.0), (16000, 0.9), (16000, 1.1)] {
            let samples = resample(&tone(3000.0, from, 0.6), from, to, speed).unwrap();
            // The speed is rounded, so that the rate that the samples are played at is whole.
            let speed = (f64::from(from) * speed).round() / f64::from(from);
            let expected = tone(3000.0 * speed, to, 0.6 / speed);
            assert!(samples.len().abs_diff(expected.len()) <= 1);
            let inner = 1000..expected.len() - 1000;
            assert!(distance(&samples[inner.clone()], &expected[inner]) < 1.0, "{from} to {to} at {speed}");
        }
    }
    let too_high = resample(&tone(4100.0, 16000, 1.0), 16000, 8000, 1.0).unwrap();
    assert!(distance(&too_high[1000..7000], &[0.0; 6000]) < 1.0);
    assert_has(&resample(&[0.0], 8000, 8000, f64::NAN).unwrap_err().to_string(), &["speed NaN"]);
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn resampling_in_blocks_gives_the_same_bits(
        length in prop_oneof![1..3usize, 1..40000usize],
        rate in prop::sample::select(vec![8000, 16000, 44100]),
        speed in prop::sample::select(vec![0.9, 1.0, 1.1]),
    ) {
        let samples: Vec<_> = (0..length).map(|n| (n * n % 1001) as f32).collect();
        let played = play(&wav(rate, &samples), Playback { rate: Some(16000), speed, ..Playback::default() }).unwrap();
        prop_assert_eq!(played.len(), (length * 16000).div_ceil((f64::from(rate) * speed).round() as usize));
        prop_assert!(played == resample(&samples, rate, 16000, speed).unwrap());
    }

    #[test]
    fn changed_bytes_give_samples_or_one_line(
        kind in 0..6usize,
        changes in prop::collection::vec((prop_oneof![0..60usize, 0..10000usize], any::<u8>()), 1..4),
    ) {
        let mut file = match kind {
            4 => wav(8000, &tone(300.0, 8000, 0.1)),
            5 => sphere("sample_n_bytes -i 2\nsample_byte_format -s2 01", &[1, 0, 0, 1]),
            _ => fixture(FIXTURES[kind]),
        };
        for (place, byte) in changes {
            let place = place % file.len();
            file[place] = byte;
        }
        match play(&file, Playback::default()) {
            Ok(samples) => prop_assert!(!samples.is_empty() && samples.iter().all(|sample| sample.is_finite())),
            Err(error) => prop_assert_eq!(format!("{error:#}").lines().count(), 1),
        }
    }
}
