//! Makes the audio that the tests read.

use std::path::Path;

/// A sine at a quarter of full scale, on the scale of 16-bit numbers.
pub fn tone(hertz: f64, rate: u32, seconds: f64) -> Vec<f32> {
    let step = std::f64::consts::TAU * hertz / f64::from(rate);
    (0..(seconds * f64::from(rate)).round() as usize).map(|n| (8192.0 * (step * n as f64).sin()) as f32).collect()
}

/// A wav file with the format `tag` (1 is PCM) around samples that are coded already.
pub fn wav_around(tag: u16, bits: u16, channels: u16, rate: u32, data: &[u8]) -> Vec<u8> {
    let stride = channels * bits / 8;
    let [format, rest] = [[tag, channels], [stride, bits]].map(|pair| pair.map(u16::to_le_bytes).concat());
    let rates = [rate, rate * u32::from(stride)].map(u32::to_le_bytes).concat();
    let [whole, size] = [36, 0].map(|header| (header + data.len() as u32).to_le_bytes());
    [&b"RIFF"[..], &whole, b"WAVEfmt \x10\0\0\0", &format, &rates, &rest, b"data", &size, data].concat()
}

/// A 16-bit wav file of one channel.
pub fn wav(rate: u32, samples: &[f32]) -> Vec<u8> {
    let data: Vec<_> = samples.iter().flat_map(|sample| (sample.round() as i16).to_le_bytes()).collect();
    wav_around(1, 16, 1, rate, &data)
}

pub fn write_wav(path: impl AsRef<Path>, rate: u32, samples: &[f32]) {
    std::fs::write(path, wav(rate, samples)).unwrap();
}

pub fn samples_of(mut sound: nerv::audio::Sound) -> anyhow::Result<Vec<f32>> {
    let mut samples = Vec::new();
    while let Some(block) = sound.next_block()? {
        samples.extend_from_slice(block);
    }
    Ok(samples)
}
