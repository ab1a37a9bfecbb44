//! Calibrates a model: runs trials under several conditions, and fits the score fusion to them.

use std::collections::BTreeMap;
use std::ops::Range;

use fed_biometrics::{
    Condition, Far, Flaw, MIN_STATISTICS_CLIENTS, ScoreTerms, SessionMetric, fit_fusion,
    split_evenly,
};
use fed_keystrokes::{Corpus, Millis, Press, Sample, User};
use rayon::prelude::*;

use crate::config::{ModelConfig, TIMING_HEAD_FORMAT_VERSION};
use crate::error::{Error, Result};
use crate::inference::embed_windows;
use crate::model::Model;

const WINDOW_LEN: usize = 100;
/// The parts of a window that are probes.
const PROBE_RANGES: [Range<usize>; 3] = [0..WINDOW_LEN, 10..10 + SENTENCE_LEN, 60..80];
/// The number of a user's latest windows, and the keystrokes taken of each. An impostor scores highest
/// on the task of the enrolment, so the probes are the windows that follow it.
const ENROLMENTS: [(usize, usize); 4] = [
    (3, WINDOW_LEN),
    (8, WINDOW_LEN),
    (12, SENTENCE_LEN),
    (usize::MAX, WINDOW_LEN),
];
const SENTENCE_LEN: usize = 45;
/// Leaves a probe after the shortest enrolment.
const MIN_WINDOW_COUNT: usize = 5;
const MIN_USER_COUNT: usize = 10;

// These bound the number of trials, which is otherwise quadratic in the number of users.
const MAX_GROUP_SIZE: usize = 32;
const PROBES_PER_CORPUS: usize = 400;
const MIN_PROBES_PER_USER: usize = 3;
const MAX_SESSION_PAIR_COUNT: usize = 2000;
const SIMULATED_WINDOW_COUNT: usize = 15;

/// The scale and the offset in ms of hold times, on simulated devices that all users share.
const DEVICES: [(&str, f64, f64); 3] = [
    ("short holds", 0.55, 0.0),
    ("long holds", 1.0, 80.0),
    ("very long holds", 1.0, 200.0),
];

pub struct CalibrationCorpus {
    pub label: String,
    pub data: Corpus,
    /// Later typing of `data`'s users, in the same order.
    pub probes: Option<Corpus>,
}

/// A model's errors at the default threshold, under one condition.
#[derive(Clone, Debug, serde::Serialize)]
pub struct ConditionErrors {
    pub population: String,
    /// `None` for all of each user's enrolment data.
    pub enrolment_keys: Option<usize>,
    pub probe_keys: usize,
    pub genuine_trials: usize,
    pub impostor_trials: usize,
    pub false_accepts: usize,
    pub false_rejects: usize,
    /// The highest fraction of impostor trials that one profile accepts.
    pub worst_profile_far: f64,
}

/// By population, the keystroke count of the enrolment and that of the probe.
type Conditions = BTreeMap<(String, usize, usize), Trials>;

#[derive(Default)]
struct Trials {
    condition: Condition,
    /// The indices of each profile's impostor trials.
    profile_ranges: Vec<Range<usize>>,
}

/// One user's typing, in windows of [`WINDOW_LEN`].
struct UserWindows {
    windows: Vec<Sample>,
    /// The leading windows that may be enrolled.
    max_enrolment_len: usize,
    later_windows: Vec<Sample>,
}

/// How the trials of one population are run.
struct Population<'a> {
    label: String,
    model: &'a Model,
    probes_per_user: usize,
    user_count: usize,
    is_simulated: bool,
}

impl Model {
    /// Returns this model with a fusion fitted to `corpora`. Within a corpus, every user is an
    /// impostor of the others, so the threshold holds for shared equipment only if they shared it.
    /// Each call of `simulate_session` must move typing to another random keyboard and day.
    pub fn calibrate_fusion(
        &self,
        corpora: &[CalibrationCorpus],
        simulate_session: impl FnMut(&mut [Press]),
    ) -> Result<(Self, Vec<ConditionErrors>)> {
        let users: Vec<_> = corpora
            .iter()
            .map(CalibrationCorpus::split_users)
            .collect::<Result<_>>()?;
        let windows = Vec::from_iter(users.iter().flatten().flat_map(|user| &user.windows));
        let model = self.fit_session_metric(&windows, simulate_session)?;
        let trials = model.run_trials(corpora, &users)?;
        let conditions = Vec::from_iter(trials.values().map(|trials| &trials.condition));
        let fusion = fit_fusion(&conditions, self.has_timing_head()).ok_or_else(|| {
            let problem = "calibration failed: too few samples can be scored";
            Error::Mismatch(problem.into())
        })?;
        let mut model = model.with_scorer(model.get_scorer().clone().with_fitted_fusion(fusion));
        // Release 0.1.0 would ignore the fusion, so it must refuse the model.
        let config = ModelConfig {
            format: TIMING_HEAD_FORMAT_VERSION,
            ..self.get_config().clone()
        };
        model.metadata.config = config.into();
        let errors = model.count_errors(&trials);
        Ok((model, errors))
    }

    /// Runs the trials of a calibration with this model's own fusion, and fits nothing.
    pub fn check_calibration(&self, corpora: &[CalibrationCorpus]) -> Result<Vec<ConditionErrors>> {
        let users = corpora.iter().map(CalibrationCorpus::split_users);
        Ok(self.count_errors(&self.run_trials(corpora, &users.collect::<Result<Vec<_>>>()?)?))
    }

    fn count_errors(&self, conditions: &Conditions) -> Vec<ConditionErrors> {
        let fusion = self.get_scorer().get_fusion();
        let count_accepted = |trials: &[ScoreTerms]| {
            let scores = trials
                .iter()
                .map(|terms| fusion.compute_score(terms, self.has_timing_head()));
            scores
                .filter(|score| Far::default().accepts(score.margin))
                .count()
        };
        let errors = conditions
            .iter()
            .map(|((population, enrolment_keys, probe_keys), trials)| {
                let Condition {
                    genuine, impostor, ..
                } = &trials.condition;
                let profile_rates = trials.profile_ranges.iter().map(|range| {
                    count_accepted(&impostor[range.clone()]) as f64 / range.len() as f64
                });
                ConditionErrors {
                    population: population.clone(),
                    enrolment_keys: Some(*enrolment_keys).filter(|&count| count < usize::MAX),
                    probe_keys: *probe_keys,
                    genuine_trials: genuine.len(),
                    impostor_trials: impostor.len(),
                    false_accepts: count_accepted(impostor),
                    false_rejects: genuine.len() - count_accepted(genuine),
                    worst_profile_far: profile_rates.fold(0.0, f64::max),
                }
            });
        errors.collect()
    }

    fn run_trials(
        &self,
        corpora: &[CalibrationCorpus],
        users: &[Vec<UserWindows>],
    ) -> Result<Conditions> {
        let mut conditions = Conditions::new();
        for (corpus, users) in corpora.iter().zip(users) {
            self.run_corpus_trials(&corpus.label, users, &mut conditions)?;
        }
        Ok(conditions)
    }

    fn fit_session_metric(
        &self,
        windows: &[&Sample],
        mut simulate_session: impl FnMut(&mut [Press]),
    ) -> Result<Self> {
        let windows = windows
            .iter()
            .step_by(windows.len() / MAX_SESSION_PAIR_COUNT + 1);
        let mut sessions =
            Vec::from_iter(windows.flat_map(|&window| [window.clone(), window.clone()]));
        sessions
            .iter_mut()
            .for_each(|window| simulate_session(&mut window.presses));
        let embeddings = self.embed_samples(&Vec::from_iter(&sessions))?;
        let pairs = embeddings
            .as_chunks::<2>()
            .0
            .iter()
            .map(|pair| pair.each_ref().map(|embedding| &*embedding.vector));
        let metric = SessionMetric::from_pairs(
            self.get_scorer().get_between_variances(),
            &Vec::from_iter(pairs),
        )
        .ok_or_else(|| {
            Error::Mismatch("calibration failed: the model's outputs are not finite".into())
        })?;
        Ok(self.with_scorer(self.get_scorer().clone().with_fitted_session_metric(metric)))
    }

    fn run_corpus_trials(
        &self,
        label: &str,
        users: &[UserWindows],
        conditions: &mut Conditions,
    ) -> Result<()> {
        let population = Population {
            label: label.into(),
            model: self,
            probes_per_user: (PROBES_PER_CORPUS / users.len()).max(MIN_PROBES_PER_USER),
            user_count: users.len(),
            is_simulated: false,
        };
        for group in split_evenly(users, MAX_GROUP_SIZE) {
            population.run_trials(group, conditions)?;
        }
        let group = &users[..users.len().min(MAX_GROUP_SIZE)];
        // A federation's statistics lower the distance terms, and the threshold must still hold.
        if group.len() >= MIN_STATISTICS_CLIENTS {
            let members = group.iter().map(|user| User {
                name: String::new(),
                samples: user.windows[..user.max_enrolment_len].into(),
            });
            let model = self.with_statistics_from_corpus(&Corpus {
                users: members.collect(),
            })?;
            if model.compute_digest()? != self.compute_digest()? {
                let label = format!("{label}, adapted statistics");
                Population {
                    label,
                    model: &model,
                    user_count: group.len(),
                    ..population
                }
                .run_trials(group, conditions)?;
            }
        }
        for (name, scale, offset) in DEVICES {
            let population = Population {
                label: format!("simulated device, {name}"),
                model: self,
                probes_per_user: MIN_PROBES_PER_USER,
                user_count: 0,
                is_simulated: true,
            };
            let users = group
                .iter()
                .take(MAX_GROUP_SIZE / 2)
                .map(|user| user.simulate_device(scale, offset));
            population.run_trials(&Vec::from_iter(users), conditions)?;
        }
        Ok(())
    }
}

impl CalibrationCorpus {
    fn split_users(&self) -> Result<Vec<UserWindows>> {
        let split_typing = |user: &User| {
            let presses = Vec::from_iter(
                user.samples
                    .iter()
                    .flat_map(|sample| &sample.presses)
                    .copied(),
            );
            Vec::from_iter(
                presses
                    .as_chunks::<WINDOW_LEN>()
                    .0
                    .iter()
                    .map(|chunk| Sample {
                        presses: chunk.into(),
                    }),
            )
        };
        let users = self.data.users.iter().enumerate().map(|(index, user)| {
            let later_user = self
                .probes
                .as_ref()
                .and_then(|probes| probes.users.get(index));
            let (windows, later_windows) = (
                split_typing(user),
                later_user.map_or(Vec::new(), split_typing),
            );
            let test_count = if later_windows.is_empty() {
                count_test_windows(&windows)
            } else {
                0
            };
            UserWindows {
                max_enrolment_len: windows.len() - test_count,
                windows,
                later_windows,
            }
        });
        let users = Vec::from_iter(users.filter(|user| user.windows.len() >= MIN_WINDOW_COUNT));
        if users.len() < MIN_USER_COUNT {
            return Err(Error::Mismatch(format!(
                "{}: calibration needs at least {MIN_USER_COUNT} users with {} keystrokes each, found {}",
                self.label,
                MIN_WINDOW_COUNT * WINDOW_LEN,
                users.len()
            )));
        }
        Ok(users)
    }
}

fn count_test_windows(windows: &[Sample]) -> usize {
    windows.len() / 5
}

impl UserWindows {
    fn simulate_device(&self, scale: f64, offset: f64) -> Self {
        let mut windows = Vec::from_iter(self.windows.iter().take(SIMULATED_WINDOW_COUNT).cloned());
        for press in windows.iter_mut().flat_map(|window| &mut window.presses) {
            press.hold =
                (press.hold).and_then(|hold| Millis::new(f64::from(hold.get()) * scale + offset));
        }
        Self {
            max_enrolment_len: windows.len() - count_test_windows(&windows),
            windows,
            later_windows: Vec::new(),
        }
    }
}

struct Probe {
    user: usize,
    /// The index of its window, or `None` for a later window.
    window: Option<usize>,
    sample: Sample,
}

impl Population<'_> {
    /// Compares every enrolment of `users` with every probe of theirs.
    fn run_trials(&self, users: &[UserWindows], conditions: &mut Conditions) -> Result<()> {
        let (model, probes) = (self.model, self.select_probes(users));
        let enrol_user = |user: &UserWindows| -> Result<Vec<_>> {
            let windows = &user.windows[..user.max_enrolment_len];
            let enrol_windows = |&(window_count, key_count): &(usize, usize)| {
                let latest = &windows[windows.len().saturating_sub(window_count)..];
                let presses =
                    Vec::from_iter(latest.iter().map(|window| &window.presses[..key_count]));
                model.enrol_user(&embed_windows(model, &presses)?, &presses)
            };
            ENROLMENTS.iter().map(enrol_windows).collect()
        };
        let enrolled: Vec<Vec<_>> = users.par_iter().map(enrol_user).collect::<Result<_>>()?;
        let rows = model.compare_pairs(
            &Vec::from_iter(enrolled.into_iter().flatten()),
            &Vec::from_iter(probes.iter().map(|probe| &*probe.sample.presses)),
            &model.embed_samples(&Vec::from_iter(probes.iter().map(|probe| &probe.sample)))?,
            |_| true,
            |terms| *terms,
        )?;
        let key_counts = ENROLMENTS.map(|(count, key_count)| count.saturating_mul(key_count));
        let enrolments = (0..users.len()).flat_map(|user| key_counts.map(|count| (user, count)));
        for ((user, enrolment_keys), row) in enrolments.zip(rows) {
            let enrolled_count = users[user].max_enrolment_len;
            let mut profile_trials = BTreeMap::<_, Condition>::new();
            for (probe, terms) in probes.iter().zip(row) {
                let key = (probe.window.is_none(), probe.sample.presses.len());
                let trials = profile_trials.entry(key).or_default();
                if probe.user != user {
                    trials.impostor.push(terms);
                } else if probe.window.is_none_or(|window| window >= enrolled_count) {
                    trials.genuine.push(terms);
                }
            }
            for ((is_later, probe_len), trials) in profile_trials {
                let label = self.label.clone() + if is_later { ", later typing" } else { "" };
                let Trials {
                    condition,
                    profile_ranges,
                } = conditions
                    .entry((label, enrolment_keys, probe_len))
                    .or_default();
                let start = condition.impostor.len();
                profile_ranges.push(start..start + trials.impostor.len());
                condition.genuine.extend(trials.genuine);
                condition.impostor.extend(trials.impostor);
                condition.user_count = self.user_count;
                condition.has_short_probes = probe_len < WINDOW_LEN;
                condition.is_simulated = self.is_simulated;
            }
        }
        Ok(())
    }

    /// Evenly spaced from each user's last window. A probe that `verify` would refuse is left out.
    fn select_probes(&self, users: &[UserWindows]) -> Vec<Probe> {
        let mut probes = Vec::new();
        for (user, typing) in users.iter().enumerate() {
            for (windows, is_later) in [(&typing.windows, false), (&typing.later_windows, true)] {
                let count = if is_later {
                    windows.len()
                } else {
                    count_test_windows(windows)
                };
                let stride = count.div_ceil(self.probes_per_user).max(1);
                for (index, window) in windows.iter().enumerate().rev().take(count).step_by(stride)
                {
                    probes.extend(PROBE_RANGES.map(|range| Probe {
                        user,
                        window: (!is_later).then_some(index),
                        sample: Sample {
                            presses: window.presses[range].into(),
                        },
                    }));
                }
            }
        }
        probes.retain(|probe| Flaw::of(&probe.sample.presses).is_none());
        probes
    }
}
