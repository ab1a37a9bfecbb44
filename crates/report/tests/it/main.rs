use fed_report::*;

const MARKUP: &str = "<script>alert(1)</script>";

fn build_figure(name: &str, scale: Scale, points: &[(f64, f64)]) -> Figure {
    let series = vec![Series {
        name: name.into(),
        points: points.to_vec(),
    }];
    let axis = Axis::new("axis", scale);
    Figure {
        panels: vec![Panel {
            title: "title".into(),
            x: axis,
            y: axis,
            style: Style::Lines,
            series,
        }],
    }
}

fn render_run(rounds: Vec<RoundSummary>, metrics: Option<[f64; 4]>) -> String {
    render_run_page(&RunSummary {
        properties: vec![("Corpus", MARKUP.into())],
        config_toml: "backbone = \"</pre>\"",
        rounds,
        initial_metrics: metrics,
        final_metrics: metrics,
        holdout: None,
    })
}

#[test]
fn simulated_run_page_has_config_plots_and_metrics() {
    let round = RoundSummary {
        client_count: 10,
        bytes_up: 2_500_000,
        loss: Some(1.5),
        accuracy: Some(0.5),
        eer: Some(0.1),
        ..RoundSummary::default()
    };
    let page = render_run(vec![round; 3], Some([0.9876, 0.001, 0.002, 0.003]));
    for expected in [
        "98.76%",
        "0.0030",
        "<td>2.5</td>",
        "backbone = &quot;&lt;/pre&gt;",
        "&lt;script&gt;",
    ] {
        assert!(page.contains(expected), "{expected}");
    }
    assert_eq!(page.matches("<svg").count(), 2);
    assert!(!page.contains("<script") && !page.contains("src=") && !page.contains("href="));
}

#[test]
fn run_page_omits_metrics_without_values() {
    let page = render_run(vec![RoundSummary::default()], None);
    assert!(page.contains("Duration") && !page.contains("accuracy") && !page.contains("loss"));
    assert!(!render_run(Vec::new(), None).contains("<svg"));
}

#[test]
fn series_names_are_escaped_in_svg_and_csv() {
    let svg = build_figure("<b>\u{1}&", Scale::Unitless, &[(0.0, 1.0)]).to_svg();
    assert!(svg.contains("&lt;b&gt;\u{fffd}&amp;"), "{svg}");
    let csv = build_figure("=SUM(1,2)", Scale::Unitless, &[(-1.0, 0.5)])
        .to_table()
        .to_csv();
    assert_eq!(csv, "panel,series,x,y\ntitle,\"'=SUM(1,2)\",-1,0.5\n");
}

#[test]
fn interval_has_three_csv_columns() {
    let mut table = Table::new(["method", "accuracy"]);
    table.rows.push(vec![
        Cell::from_text("a"),
        Cell::Interval(0.5, [0.25, 0.75], NumberFormat::Percent),
    ]);
    table.rows.push(vec![Cell::from_text("b"), Cell::Empty]);
    assert_eq!(
        table.to_csv(),
        "method,accuracy,accuracy low,accuracy high\na,0.5,0.25,0.75\nb,,,\n"
    );
}

#[test]
fn empty_and_non_finite_series_render_on_every_scale() {
    let edge_cases: [&[(f64, f64)]; 5] = [
        &[],
        &[(0.0, 0.0)],
        &[(-3.0, -3.0); 2],
        &[(1.0, f64::NAN), (f64::INFINITY, 1.0)],
        &[(1e-30, 1e38), (0.0, 0.0)],
    ];
    for scale in [
        Scale::Linear,
        Scale::Count,
        Scale::Percent,
        Scale::LogPercent,
        Scale::Unitless,
    ] {
        for points in edge_cases {
            let svg = build_figure("name", scale, points).to_svg();
            assert!(
                svg.trim_end().ends_with("</svg>") && !svg.contains("NaN"),
                "{scale:?} {points:?}"
            );
        }
    }
}
