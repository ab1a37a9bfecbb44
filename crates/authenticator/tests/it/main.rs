//! The library on synthetic users, with the pretrained model.

mod adaptation;
mod disclosure;
mod fixed_text;
mod keyboards;
mod migration;
mod profile;
mod replay;
mod retention;
mod storage;
mod submissions;
mod verify;
mod watch;

use std::ops::RangeInclusive;
use std::sync::LazyLock;

use fed_access::{Models, Profile, Verifier};
use fed_keystrokes::{Key, Millis, Press, Sample, Synthetic, User};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

static MODELS: LazyLock<Models> = LazyLock::new(Models::default);
static USERS: LazyLock<Vec<User>> = LazyLock::new(|| {
    let corpus = Synthetic {
        users: 8,
        samples_per_user: 25..=25,
        ..Synthetic::default()
    };
    corpus.generate().users
});

fn get_enrolment_samples(user: usize) -> &'static [Sample] {
    USERS[user].split_by_time().0
}

fn get_test_samples(user: usize) -> &'static [Sample] {
    USERS[user].split_by_time().1
}

fn create_verifier(user: usize) -> Verifier {
    let (profile, _) = Profile::enrol(get_enrolment_samples(user), &MODELS).unwrap();
    Verifier::new(profile, &MODELS).unwrap()
}

fn map_presses(sample: &Sample, change: impl FnMut(&mut Press)) -> Sample {
    let mut sample = sample.clone();
    sample.presses.iter_mut().for_each(change);
    sample
}

fn join_samples(samples: &[Sample]) -> Sample {
    let presses = samples.iter().flat_map(|sample| &sample.presses);
    Sample {
        presses: presses.copied().collect(),
    }
}

fn map_time(time: Option<Millis>, map: impl FnOnce(f64) -> f64) -> Option<Millis> {
    Millis::new(map(time?.get().into()))
}

/// Multiplies each time by `factor`, and adds a uniform draw from `offset_ms`.
fn distort_times(sample: &Sample, factor: f64, offset_ms: RangeInclusive<f64>) -> Sample {
    let mut rng = ChaCha8Rng::seed_from_u64(0);
    map_presses(sample, |press| {
        for time in [&mut press.hold, &mut press.flight] {
            *time = map_time(*time, |ms| {
                ms * factor + rng.random_range(offset_ms.clone())
            });
        }
    })
}

/// As a device that reports holds of 6 to 14 ms would record it.
fn shorten_holds(sample: &Sample) -> Sample {
    map_presses(sample, |p| p.hold = map_time(p.hold, |ms| 6.0 + ms % 9.0))
}

fn simulate_paste(sample: &Sample) -> Sample {
    map_presses(sample, |p| {
        (p.hold, p.flight) = (Millis::new(0.0), Millis::new(1.0))
    })
}

fn make_times_constant(sample: &Sample) -> Sample {
    map_presses(sample, |p| {
        (p.hold, p.flight) = (Millis::new(90.0), Millis::new(170.0))
    })
}

fn replace_keys(sample: &Sample, key: Key) -> Sample {
    map_presses(sample, |press| press.key = key)
}

/// As a clock that ticks every 100 ms would record it.
fn quantise_clock(sample: &Sample) -> Sample {
    let tick = |time: f64| (time / 100.0).floor() * 100.0;
    let mut now = 0.0;
    map_presses(sample, |press| {
        let before = now;
        now += press.flight.map_or(2000.0, |ms| ms.get().into());
        let up = press.hold.map(|ms| now + f64::from(ms.get()));
        press.flight = Millis::new(tick(now) - tick(before));
        press.hold = up.and_then(|up| Millis::new(tick(up) - tick(now)));
    })
}
