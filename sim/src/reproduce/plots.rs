//! The report's plots. A panel without results is omitted.

use std::collections::BTreeSet;

use fed_report::{Axis, Figure, Panel, Scale, Series, Style};

use super::experiment::{Experiment, Method, Setting};
use super::trial::{Trial, TrialGroup};
use crate::curves::{ACCURACY_AXIS, DET_AXES, ROUND_AXIS, average_curves};
use crate::roc::get_det_grid;

pub fn plot_det_curves(experiments: &[TrialGroup]) -> Figure {
    plot_curves(experiments, DET_AXES, |trial| {
        get_det_grid()
            .zip(trial.det_curve.iter().copied())
            .collect()
    })
}

pub fn plot_accuracy_by_round(experiments: &[TrialGroup]) -> Figure {
    plot_curves(experiments, [ROUND_AXIS, ACCURACY_AXIS], |trial| {
        (0..)
            .map(f64::from)
            .zip(trial.accuracy_by_round.iter().copied())
            .collect()
    })
}

pub fn plot_accuracy_by_length(experiments: &[TrialGroup]) -> Figure {
    plot_curves(
        experiments,
        [
            Axis::new("keys in the test sample", Scale::Count),
            ACCURACY_AXIS,
        ],
        |trial| {
            trial
                .accuracy_by_length
                .iter()
                .map(|&(keys, accuracy)| (keys as f64, accuracy))
                .collect()
        },
    )
}

pub fn plot_tsne(experiments: &[TrialGroup]) -> Figure {
    let projected_trials = experiments
        .iter()
        .map(|group| group.get_first())
        .filter(|trial| !trial.projection.is_empty());
    let build_panel = |trial: &Trial| {
        let title = match trial.experiment.1 {
            Method::Charbert => "CharBERT's embedding layer",
            Method::Tempcharbert => "TempCharBERT's embedding layer",
            _ => "The default model",
        };
        let series = trial.projection.iter().map(|(user, points)| Series {
            name: format!("user {user}"),
            points: points.clone(),
        });
        let axis = Axis::new("", Scale::Unitless);
        Panel {
            title: title.into(),
            x: axis,
            y: axis,
            style: Style::Scatter,
            series: series.collect(),
        }
    };
    Figure {
        panels: projected_trials.map(build_panel).collect(),
    }
}

/// Builds one panel per setting. Each lists every method, so that a method has the same style in all plots.
fn plot_curves(
    experiments: &[TrialGroup],
    [x, y]: [Axis; 2],
    get_points: fn(&Trial) -> Vec<(f64, f64)>,
) -> Figure {
    let methods: BTreeSet<Method> = Experiment::list_all()
        .map(|experiment| experiment.1)
        .collect();
    let build_panel = |setting: Setting| {
        let build_series = |&method: &Method| {
            let row = experiments
                .iter()
                .find(|row| row.get_first().experiment == Experiment(setting, method));
            Series {
                name: method.to_string(),
                points: row.map_or(Vec::new(), |row| {
                    average_curves(row.0.iter().map(get_points))
                }),
            }
        };
        let series: Vec<Series> = methods.iter().map(build_series).collect();
        let has_points = series.iter().any(|series| !series.points.is_empty());
        has_points.then(|| Panel {
            title: setting.get_title().into(),
            x,
            y,
            style: Style::Lines,
            series,
        })
    };
    Figure {
        panels: Setting::ALL.into_iter().filter_map(build_panel).collect(),
    }
}
