//! Which recordings are kept.

use nerv::device::{Device, RecordingCache};

/// How many of those keys have to be made, if each has a hundred launches.
fn made(cache: &mut RecordingCache<usize, usize>, keys: impl Iterator<Item = usize>) -> usize {
    let mut count = 0;
    for key in keys {
        let make = || {
            count += 1;
            Ok((key, 99))
        };
        assert_eq!(*cache.get(&Device::cpu(), key, make).unwrap(), key);
    }
    count
}

#[test]
fn a_full_cache_serves_its_first_and_its_newest_keys_and_follows_a_change() {
    let cache = &mut RecordingCache::default();
    assert_eq!(made(cache, 0..50), 50);
    assert_eq!(made(cache, (0..20).chain(46..50)), 0);
    assert_eq!(made(cache, 30..31), 1);
    made(cache, (100..110).cycle().take(1100));
    assert_eq!(made(cache, 100..110), 0);
}
