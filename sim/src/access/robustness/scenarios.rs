//! How `verify`, `enroll --add` and `watch` handle unusual and hostile input. Each input is made
//! from the users' own typing.

use std::fmt;

use anyhow::Result;
use fed_access::{Far, Models, Profile, State, Watch};
use fed_biometrics::is_text_key;
use fed_keystrokes::{Press, Sample};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use serde::Serialize;

use super::inputs::{self, ARROW_KEYS, DIGIT_KEYS, GAME_KEYS, TAB_KEY, UNUSUAL_LENGTH};
use crate::access::population::{Population, map_users};
use crate::access::proportion::Proportion;

/// Each user faces this many of the users who follow them in the corpus.
const IMPOSTOR_COUNT: usize = 3;
/// The enrolled user types this many keys before each scenario of `watch`.
const WARM_UP_LENGTH: usize = 100;
const MAX_TEXT_KEYS_TO_LOCK: usize = 400;
const GENUINE_LENGTH: usize = 800;
const IMPOSTOR_LENGTH: usize = 200;

#[derive(Default, Serialize)]
pub struct Report {
    robustness: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    outcome: String,
    #[serde(flatten)]
    proportion: Proportion,
}

impl Report {
    fn record_outcome(&mut self, outcome: impl Into<String>, has_outcome: bool) {
        let mut proportion = Proportion::default();
        proportion.record_trial(has_outcome);
        self.merge_row(Row {
            outcome: outcome.into(),
            proportion,
        });
    }

    fn merge_row(&mut self, new: Row) {
        match self
            .robustness
            .iter_mut()
            .find(|row| row.outcome == new.outcome)
        {
            Some(row) => row.proportion = row.proportion.merge(new.proportion),
            None => self.robustness.push(new),
        }
    }
}

pub(in crate::access) fn measure_robustness(
    population: &Population,
    models: &Models,
) -> Result<Report> {
    let user_count = population.verifiers.len();
    let reports = map_users("testing robustness", user_count, |user| {
        let others = (1..user_count.min(IMPOSTOR_COUNT + 1)).map(|i| (user + i) % user_count);
        let mut trial = Trial {
            population,
            user,
            genuine: join_samples(population.test_samples[user]),
            impostors: others
                .map(|other| join_samples(population.enrolment_samples[other]))
                .collect(),
            rng: ChaCha8Rng::seed_from_u64(user as u64),
            report: Report::default(),
        };
        trial.measure_watch()?;
        trial.measure_long_samples()?;
        trial.measure_replays()?;
        trial.measure_additions(models)?;
        Ok(trial.report)
    })?;
    let mut total = Report::default();
    let rows = reports.into_iter().flat_map(|report| report.robustness);
    rows.for_each(|row| total.merge_row(row));
    total.robustness.sort_by(|a, b| a.outcome.cmp(&b.outcome));
    Ok(total)
}

/// The scenarios of one enrolled user. Those for which the typing is too short are skipped.
struct Trial<'a> {
    population: &'a Population<'a>,
    user: usize,
    genuine: Vec<Press>,
    impostors: Vec<Vec<Press>>,
    rng: ChaCha8Rng,
    report: Report,
}

impl Trial<'_> {
    fn measure_watch(&mut self) -> Result<()> {
        let Some(genuine) = self.genuine.get(..WARM_UP_LENGTH + UNUSUAL_LENGTH) else {
            return Ok(());
        };
        let (warm_up, text) = genuine.split_at(WARM_UP_LENGTH);
        let mut watch = Watch::new(self.population.verifiers[self.user].clone())?;
        if causes_lock(&mut watch, warm_up)? {
            watch.reset();
        }
        let rng = &mut self.rng;
        for (name, presses) in [
            ("ordinary text", text.to_vec()),
            (
                "one tapped key",
                inputs::press_keys(TAB_KEY, 70..100, 170..230, rng),
            ),
            (
                "game keys",
                inputs::press_keys(GAME_KEYS, 80..600, 100..900, rng),
            ),
            (
                "digits",
                inputs::press_keys(DIGIT_KEYS, 70..130, 150..500, rng),
            ),
            (
                "1.5 times slower",
                inputs::map_times(text, |ms| ms * 1.5, |ms| ms * 1.5),
            ),
            (
                "1.5 times longer flights",
                inputs::map_times(text, |ms| ms, |ms| ms * 1.5),
            ),
        ] {
            let is_locked = causes_lock(&mut watch.clone(), &presses)?;
            self.report
                .record_outcome(format!("watch locks the user: {name}"), is_locked);
        }
        for impostor in &self.impostors {
            let mut text_keys = (0..impostor.len()).filter(|&i| is_text_key(impostor[i].key));
            let Some(length) = text_keys.nth(MAX_TEXT_KEYS_TO_LOCK) else {
                continue;
            };
            let text = &impostor[..length];
            for (name, presses) in [
                ("ordinary text", text.to_vec()),
                (
                    "a key per 1.5 s",
                    inputs::map_times(text, |ms| ms, |ms| ms + 1501.0),
                ),
                ("injected keys", inputs::map_times(text, |_| 0.0, |_| 1.0)),
                ("a 100 ms clock", inputs::quantise_clock(text, 100.0)),
                (
                    "1 arrow after each key",
                    inputs::pad_keys(text, ARROW_KEYS, 1, rng),
                ),
                (
                    "4 arrows after each key",
                    inputs::pad_keys(text, ARROW_KEYS, 4, rng),
                ),
                (
                    "20 game keys after each key",
                    inputs::pad_keys(text, GAME_KEYS, 20, rng),
                ),
            ] {
                let is_locked = causes_lock(&mut watch.clone(), &presses)?;
                self.report
                    .record_outcome(format!("watch locks an impostor: {name}"), is_locked);
            }
        }
        Ok(())
    }

    fn measure_long_samples(&mut self) -> Result<()> {
        let Some(genuine) = self.genuine.get(..GENUINE_LENGTH) else {
            return Ok(());
        };
        let is_accepted = self.is_accepted(self.genuine.clone())?;
        self.report
            .record_outcome("verify accepts a long genuine sample", is_accepted);
        for (index, impostor) in self.impostors.iter().enumerate() {
            let Some(inserted) = impostor.rchunks_exact(IMPOSTOR_LENGTH).next() else {
                continue;
            };
            let (before, after) = genuine.split_at([GENUINE_LENGTH, 0, 330][index]);
            let is_accepted = self.is_accepted([before, inserted, after].concat())?;
            self.report
                .record_outcome("verify accepts 200 impostor keys among 800", is_accepted);
        }
        Ok(())
    }

    fn measure_replays(&mut self) -> Result<()> {
        for sample in self.population.enrolment_samples[self.user]
            .iter()
            .rev()
            .take(3)
        {
            for (name, speed, offset_ms, jitter_ms) in [
                ("1 ms added", 1.0, 1.0, 0.0),
                ("5 ms of jitter", 1.0, 0.0, 5.0),
                ("10% faster, 3 ms of jitter", 1.1, 0.0, 3.0),
            ] {
                let scale = |ms| ms / speed + offset_ms;
                let scaled = inputs::map_times(&sample.presses, scale, scale);
                let replay = inputs::add_jitter(&scaled, jitter_ms, &mut self.rng);
                let is_accepted = self.is_accepted(replay)?;
                self.report
                    .record_outcome(format!("verify accepts a replay: {name}"), is_accepted);
            }
        }
        let recording = &self.genuine[..self.genuine.len().min(50)];
        let looped = inputs::add_jitter(&recording.repeat(6), 3.0, &mut self.rng);
        let mut watch = Watch::new(self.population.verifiers[self.user].clone())?;
        self.report.record_outcome(
            "watch locks on a looped recording",
            causes_lock(&mut watch, &looped)?,
        );
        let is_accepted = self.is_accepted(looped)?;
        self.report
            .record_outcome("verify accepts a looped recording", is_accepted);
        Ok(())
    }

    fn measure_additions(&mut self, models: &Models) -> Result<()> {
        let (profile, _) = Profile::enrol(self.population.enrolment_samples[self.user], models)?;
        let next_user = (self.user + 1) % self.population.test_samples.len();
        for (name, source_user) in [("the user's", self.user), ("an impostor's", next_user)] {
            let is_added = profile
                .clone()
                .add(self.population.test_samples[source_user], models)
                .is_ok();
            self.report
                .record_outcome(format!("enroll --add takes {name} typing"), is_added);
        }
        Ok(())
    }

    fn is_accepted(&self, presses: Vec<Press>) -> Result<bool> {
        let verifier = &self.population.verifiers[self.user];
        Ok(verifier
            .verify(&Sample { presses }, Far::default())?
            .accepted)
    }
}

fn causes_lock(watch: &mut Watch, presses: &[Press]) -> Result<bool> {
    for &press in presses {
        if watch
            .press(press)?
            .is_some_and(|d| d.state == State::Locked)
        {
            return Ok(true);
        }
    }
    Ok(false)
}

fn join_samples(samples: &[Sample]) -> Vec<Press> {
    samples.iter().flat_map(|s| &s.presses).copied().collect()
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let widths = self.robustness.iter().map(|row| row.outcome.len());
        let width = widths.max().unwrap_or(0);
        let lines = self
            .robustness
            .iter()
            .map(|row| format!("{:width$}  {}", row.outcome, row.proportion));
        f.write_str(&Vec::from_iter(lines).join("\n"))
    }
}
