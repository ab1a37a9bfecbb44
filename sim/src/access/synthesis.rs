//! Synthesises forgeries: a real sample's keys, with generated times.

use std::collections::HashMap;

use fed_keystrokes::{Key, Millis, Press, Sample};
use rand::Rng;
use rand::seq::IndexedRandom;

/// A hold depends on its key, and a flight on the key before too. `None` stands for any key.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Context {
    Hold(Option<Key>),
    Flight(Option<Key>, Option<Key>),
}

/// The contexts of a press's hold and of its flight, each from the narrowest to the widest.
fn list_contexts(sample: &Sample) -> impl Iterator<Item = (&Press, [Context; 2], [Context; 3])> {
    let previous = std::iter::once(Key::UNKNOWN).chain(sample.presses.iter().map(|p| p.key));
    sample
        .presses
        .iter()
        .zip(previous)
        .map(|(press, previous)| {
            let (previous, key) = (Some(previous), Some(press.key));
            let flights = [(previous, key), (None, key), (None, None)];
            let flights = flights.map(|(from, to)| Context::Flight(from, to));
            (press, [key, None].map(Context::Hold), flights)
        })
}

/// Each known time, once in each of its contexts.
fn list_times(sample: &Sample) -> impl Iterator<Item = (Context, Millis)> {
    list_contexts(sample).flat_map(|(press, holds, flights)| {
        let holds = holds.map(|context| (context, press.hold));
        let flights = flights.map(|context| (context, press.flight));
        let all = holds.into_iter().chain(flights);
        all.filter_map(|(context, time)| Some((context, time?)))
    })
}

/// `text`'s keys, each timed by the narrowest context for which `time` returns a value.
fn assign_times(text: &Sample, mut time: impl FnMut(Context) -> Option<Millis>) -> Sample {
    let presses = list_contexts(text).map(|(press, holds, flights)| Press {
        key: press.key,
        hold: holds.into_iter().find_map(&mut time),
        flight: flights.into_iter().find_map(&mut time),
    });
    Sample {
        presses: presses.collect(),
    }
}

/// A population-level attacker's knowledge: the sum and count of each context's times.
pub struct Averages(HashMap<Context, (f64, f64)>);

impl Averages {
    pub fn from_samples<'a>(samples: impl Iterator<Item = &'a Sample>) -> Self {
        let mut totals = HashMap::<_, (f64, f64)>::new();
        for (context, time) in samples.flat_map(list_times) {
            let (sum, count) = totals.entry(context).or_default();
            *sum += f64::from(time.get());
            *count += 1.0;
        }
        Self(totals)
    }

    pub fn forge_means(&self, text: &Sample) -> Sample {
        assign_times(text, |context| {
            let (sum, count) = self.0.get(&context)?;
            Millis::new(sum / count)
        })
    }
}

/// The knowledge of an attacker who logged the victim's enrolment: each context's times, sorted.
pub struct Histograms(HashMap<Context, Vec<Millis>>);

impl Histograms {
    pub fn from_samples(samples: &[Sample]) -> Self {
        let mut histograms = HashMap::<_, Vec<_>>::new();
        for (context, time) in samples.iter().flat_map(list_times) {
            histograms.entry(context).or_default().push(time);
        }
        histograms
            .values_mut()
            .for_each(|times| times.sort_unstable());
        Self(histograms)
    }

    /// The victim's median hold and median flight, for every key.
    pub fn forge_constant(&self, text: &Sample) -> Sample {
        assign_times(text, |context| {
            let is_widest = matches!(context, Context::Hold(None) | Context::Flight(None, None));
            let times = self.0.get(&context).filter(|_| is_widest)?;
            Some(times[times.len() / 2])
        })
    }

    pub fn forge_random(&self, text: &Sample, rng: &mut impl Rng) -> Sample {
        assign_times(text, |context| self.0.get(&context)?.choose(rng).copied())
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;

    fn create_sample(rows: &[(u8, f64, f64)]) -> Sample {
        let press = |&(key, hold, flight): &(u8, f64, f64)| Press {
            key: Key(key),
            hold: Millis::new(hold),
            flight: Millis::new(flight),
        };
        Sample {
            presses: rows.iter().map(press).collect(),
        }
    }

    #[test]
    fn forgeries_keep_the_keys_and_take_times_from_the_narrowest_context() {
        let known = [create_sample(&[
            (65, 60.0, -1.0),
            (66, 90.0, 100.0),
            (67, 150.0, 400.0),
        ])];
        let text = create_sample(&[(90, 1.0, 1.0), (66, 1.0, 1.0), (67, 1.0, 1.0)]);
        assert_eq!(
            Averages::from_samples(known.iter()).forge_means(&text),
            create_sample(&[(90, 100.0, 250.0), (66, 90.0, 100.0), (67, 150.0, 400.0)])
        );
        let histograms = Histograms::from_samples(&known);
        assert_eq!(
            histograms.forge_constant(&text),
            create_sample(&[(90, 90.0, 400.0), (66, 90.0, 400.0), (67, 90.0, 400.0)])
        );
        let drawn = histograms.forge_random(&text, &mut rand_chacha::ChaCha8Rng::seed_from_u64(0));
        assert_eq!(drawn.presses[1..], known[0].presses[1..]);
    }
}
