//! A row of plots with a shared legend, drawn by `plotters`.

use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::{Axis, Cell, NumberFormat, Scale, Table};

/// `plotters` rounds coordinates to integers, so one unit of these sizes is about half a pixel.
const PANEL_SIZE: (u32, u32) = (880, 740);
const LEGEND_ENTRY_SIZE: (u32, u32) = (430, 46);
const MAX_LABEL_LENGTH: usize = 24;
const FONT: (&str, u32) = ("sans-serif", 34);

/// Series also differ by marker, for print and for colour-blind readers.
const COLOURS: [RGBColor; 11] = [
    RGBColor(0, 114, 178),
    RGBColor(230, 159, 0),
    RGBColor(213, 60, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(86, 180, 233),
    RGBColor(140, 140, 140),
    RGBColor(100, 50, 160),
    RGBColor(130, 90, 40),
    RGBColor(0, 0, 0),
    RGBColor(150, 180, 30),
];

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type DrawResult = Result<(), DrawingAreaErrorKind<std::io::Error>>;

#[derive(Clone, Debug)]
pub struct Series {
    /// Series with the same name have the same colour and marker in every panel. The legend omits a
    /// series with no name or no points.
    pub name: String,
    pub points: Vec<(f64, f64)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Style {
    Lines,
    Scatter,
}

#[derive(Clone, Debug)]
pub struct Panel {
    pub title: String,
    pub x: Axis,
    pub y: Axis,
    pub style: Style,
    pub series: Vec<Series>,
}

#[derive(Clone, Debug)]
pub struct Figure {
    pub panels: Vec<Panel>,
}

impl Figure {
    pub fn to_svg(&self) -> String {
        let mut names: Vec<&str> = Vec::new();
        for series in self.get_all_series() {
            if !names.contains(&series.name.as_str()) {
                names.push(&series.name);
            }
        }
        let width = PANEL_SIZE.0 * self.panels.len().max(1) as u32;
        let column_count = width / LEGEND_ENTRY_SIZE.0;
        let height = PANEL_SIZE.1
            + (self.list_legend_entries(&names).count() as u32).div_ceil(column_count)
                * LEGEND_ENTRY_SIZE.1;
        let mut svg = String::new();
        let canvas = SVGBackend::with_string(&mut svg, (width, height)).into_drawing_area();
        self.draw(canvas, &names, column_count)
            .expect("writing to a string succeeds");
        svg
    }

    /// Returns the plotted points, one per row.
    pub fn to_table(&self) -> Table {
        let mut table = Table::new(["panel", "series", "x", "y"]);
        for panel in &self.panels {
            for series in &panel.series {
                table.rows.extend(series.get_finite_points().map(|(x, y)| {
                    let [x, y] = [x, y].map(|value| Cell::Number(value, NumberFormat::Decimals(6)));
                    vec![
                        Cell::from_text(&panel.title),
                        Cell::from_text(&series.name),
                        x,
                        y,
                    ]
                }));
            }
        }
        table
    }

    fn get_all_series(&self) -> impl Iterator<Item = &Series> {
        self.panels.iter().flat_map(|panel| &panel.series)
    }

    /// Returns the indices into `names` of the series that the legend lists.
    fn list_legend_entries(&self, names: &[&str]) -> impl Iterator<Item = usize> {
        let is_drawn = |name| {
            self.get_all_series()
                .any(|series| series.name == name && !series.points.is_empty())
        };
        (0..names.len()).filter(move |&style_index| {
            !names[style_index].is_empty() && is_drawn(names[style_index])
        })
    }

    fn draw(&self, canvas: Area, names: &[&str], column_count: u32) -> DrawResult {
        canvas.fill(&WHITE)?;
        let (plots, legend) = canvas.split_vertically(PANEL_SIZE.1);
        let areas = plots.split_evenly((1, self.panels.len().max(1)));
        for (panel, area) in self.panels.iter().zip(&areas) {
            panel.draw(area, names)?;
        }
        let font = TextStyle::from(FONT).pos(Pos::new(HPos::Left, VPos::Center));
        for (index, style_index) in (0..).zip(self.list_legend_entries(names)) {
            let x = (index % column_count * LEGEND_ENTRY_SIZE.0 + 40) as i32;
            let y = (index / column_count * LEGEND_ENTRY_SIZE.1 + 18) as i32;
            draw_marker(&legend, (x, y), style_index, 10)?;
            legend.draw_text(&sanitize_label(names[style_index]), &font, (x + 24, y))?;
        }
        canvas.present()
    }
}

impl Panel {
    /// A line plot of one metric. `points` are (round, value).
    pub fn from_rounds(title: &str, y: Axis, points: Vec<(f64, f64)>) -> Self {
        let name = String::new();
        Self {
            title: title.into(),
            x: Axis::new("round", Scale::Count),
            y,
            style: Style::Lines,
            series: vec![Series { name, points }],
        }
    }

    fn draw(&self, area: &Area, names: &[&str]) -> DrawResult {
        let get_points = || self.series.iter().flat_map(Series::get_finite_points);
        let get_label_size = |axis: Axis, size| {
            if axis.scale == Scale::Unitless {
                0
            } else {
                size
            }
        };
        let mut chart = ChartBuilder::on(area)
            .margin(20)
            .margin_top(80)
            .margin_right(44)
            .x_label_area_size(get_label_size(self.x, 100))
            .y_label_area_size(get_label_size(self.y, 155))
            .build_cartesian_2d(
                self.x.fit_range(get_points().map(|(x, _)| x)),
                self.y.fit_range(get_points().map(|(_, y)| y)),
            )?;
        chart
            .configure_mesh()
            .x_desc(self.x.label)
            .y_desc(self.y.label)
            .label_style(FONT)
            .set_all_tick_mark_size(9)
            .light_line_style(TRANSPARENT)
            .bold_line_style(BLACK.mix(0.12).stroke_width(2))
            .draw()?;
        let (x, y) = (chart.x_range(), chart.y_range());
        let frame = Rectangle::new(
            [(x.start, y.start), (x.end, y.end)],
            BLACK.mix(0.6).stroke_width(2),
        );
        chart.plotting_area().draw(&frame)?;

        let (left, top) = area.get_base_pixel();
        let (x_pixels, _) = chart.plotting_area().get_pixel_range();
        let font = TextStyle::from((FONT.0, 40)).pos(Pos::new(HPos::Center, VPos::Center));
        area.draw_text(
            &self.title,
            &font,
            (x_pixels.start.midpoint(x_pixels.end) - left, 40),
        )?;
        for series in &self.series {
            let style_index = names
                .iter()
                .position(|name| *name == series.name)
                .unwrap_or(0);
            let mut marker_stride = 1;
            if self.style == Style::Lines {
                chart.draw_series(LineSeries::new(
                    series.get_finite_points(),
                    get_colour(style_index).stroke_width(4),
                ))?;
                marker_stride += series.points.len() / 12;
            }
            for point in series.get_finite_points().step_by(marker_stride) {
                let (x, y) = chart.backend_coord(&point);
                draw_marker(area, (x - left, y - top), style_index, 8)?;
            }
        }
        Ok(())
    }
}

impl Series {
    fn get_finite_points(&self) -> impl Iterator<Item = (f64, f64)> {
        let points = self.points.iter().copied();
        points.filter(|(x, y)| x.is_finite() && y.is_finite())
    }
}

fn get_colour(style_index: usize) -> RGBColor {
    COLOURS[style_index % COLOURS.len()]
}

fn draw_marker(area: &Area, (x, y): (i32, i32), style_index: usize, size: i32) -> DrawResult {
    let (style, half) = (get_colour(style_index).filled(), size - 1);
    match style_index % 3 {
        0 => area.draw(&Circle::new((x, y), size, style)),
        1 => area.draw(&TriangleMarker::new((x, y), size + 3, style)),
        _ => area.draw(&Rectangle::new(
            [(x - half, y - half), (x + half, y + half)],
            style,
        )),
    }
}

/// Truncates `name` to [`MAX_LABEL_LENGTH`] and replaces the characters that XML forbids.
fn sanitize_label(name: &str) -> String {
    let is_forbidden = |c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}');
    let name = name.replace(is_forbidden, "\u{fffd}");
    match name.char_indices().nth(MAX_LABEL_LENGTH) {
        Some((end, _)) => format!("{}…", &name[..end]),
        None => name,
    }
}
