//! A table, rendered as HTML, text or LaTeX with rounded values, or as CSV at full precision.

use maud::{Markup, html};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NumberFormat {
    /// A fraction, which HTML shows as a percentage.
    Percent,
    Decimals(usize),
}

impl NumberFormat {
    pub fn format_value(self, value: f64) -> String {
        match self {
            Self::Percent => format!("{:.2}%", value * 100.0),
            Self::Decimals(precision) => format!("{value:.precision$}"),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Cell {
    Empty,
    Text(String),
    Number(f64, NumberFormat),
    /// A value and its confidence interval. In CSV, each bound has its own column.
    Interval(f64, [f64; 2], NumberFormat),
}

impl Cell {
    pub fn from_text(text: &str) -> Self {
        Self::Text(text.into())
    }

    pub fn from_optional(value: Option<f64>, format: NumberFormat) -> Self {
        value.map_or(Self::Empty, |value| Self::Number(value, format))
    }

    fn to_html(&self) -> Markup {
        html! {
            @match *self {
                Self::Empty => td {},
                Self::Text(ref text) => td.text { (text) },
                Self::Number(value, format) => td { (format.format_value(value)) },
                Self::Interval(value, [low, high], format) => td {
                    (format.format_value(value)) " " small { (format.format_value(low)) " to " (format.format_value(high)) }
                },
            }
        }
    }

    fn to_text(&self) -> String {
        match *self {
            Self::Empty => "-".into(),
            Self::Text(ref text) => text.clone(),
            Self::Number(value, format) => format.format_value(value),
            Self::Interval(value, [low, high], format) => {
                let [value, low, high] = [value, low, high].map(|value| format.format_value(value));
                format!("{value} [{low}, {high}]")
            }
        }
    }

    fn to_csv_fields(&self) -> [String; 3] {
        match *self {
            Self::Empty => Default::default(),
            Self::Text(ref text) => [escape_formula(text), String::new(), String::new()],
            Self::Number(value, _) => [value.to_string(), String::new(), String::new()],
            Self::Interval(value, [low, high], _) => [value, low, high].map(|v| v.to_string()),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Table {
    header: Vec<String>,
    /// Each row has one cell per header column.
    pub rows: Vec<Vec<Cell>>,
}

impl Table {
    pub fn new(header: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            header: header.into_iter().map(Into::into).collect(),
            rows: Vec::new(),
        }
    }

    /// `build_cell` receives each row's index.
    pub fn insert_first_column(&mut self, name: &str, build_cell: impl Fn(usize) -> Cell) {
        self.header.insert(0, name.into());
        for (index, row) in self.rows.iter_mut().enumerate() {
            row.insert(0, build_cell(index));
        }
    }

    /// Aligned columns for a terminal, without a final line feed.
    pub fn to_text(&self) -> String {
        let rows = self.list_text_rows();
        let compute_width =
            |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
        let widths = Vec::from_iter((0..self.header.len()).filter_map(compute_width));
        let format_row = |row: &Vec<String>| {
            let cells = row.iter().zip(&widths).map(|(text, &width)| {
                format!("{text}{}  ", " ".repeat(width - text.chars().count()))
            });
            String::from_iter(cells).trim_end().to_owned()
        };
        Vec::from_iter(rows.iter().map(format_row)).join("\n")
    }

    /// A `tabular` environment that needs no package.
    pub fn to_latex(&self) -> String {
        let alignments = String::from_iter((0..self.header.len()).map(|column| {
            if self.is_text_column(column) {
                'l'
            } else {
                'r'
            }
        }));
        let mut lines = Vec::from_iter(self.list_text_rows().into_iter().map(|row| {
            Vec::from_iter(row.iter().map(|text| escape_latex(text))).join(" & ") + " \\\\\n"
        }));
        lines.insert(1, "\\hline\n".into());
        format!(
            "\\begin{{tabular}}{{{alignments}}}\n\\hline\n{}\\hline\n\\end{{tabular}}\n",
            lines.concat()
        )
    }

    /// The header, then each row.
    fn list_text_rows(&self) -> Vec<Vec<String>> {
        let rows = self
            .rows
            .iter()
            .map(|row| row.iter().map(Cell::to_text).collect());
        std::iter::once(self.header.clone()).chain(rows).collect()
    }

    fn is_text_column(&self, column: usize) -> bool {
        self.has_cell(column, |cell| matches!(cell, Cell::Text(_)))
    }

    pub fn to_csv(&self) -> String {
        let get_width =
            |column| match self.has_cell(column, |cell| matches!(cell, Cell::Interval(..))) {
                true => 3,
                false => 1,
            };
        let widths: Vec<usize> = (0..self.header.len()).map(get_width).collect();
        let header = self.header.iter().map(|name| {
            ["", " low", " high"].map(|suffix| escape_formula(&format!("{name}{suffix}")))
        });
        let rows = self
            .rows
            .iter()
            .map(|row| row.iter().map(Cell::to_csv_fields).collect());
        let mut writer = csv::Writer::from_writer(Vec::new());
        for row in std::iter::once(header.collect::<Vec<_>>()).chain(rows) {
            let fields = row
                .iter()
                .zip(&widths)
                .flat_map(|(fields, &width)| &fields[..width]);
            writer
                .write_record(fields)
                .expect("each row is as long as the header");
        }
        let bytes = writer.into_inner().expect("writing to memory succeeds");
        String::from_utf8(bytes).expect("only text was written")
    }

    /// Omits empty columns.
    pub(crate) fn to_html(&self) -> Markup {
        let get_visible_columns = || {
            (0..self.header.len())
                .filter(|&column| self.has_cell(column, |cell| *cell != Cell::Empty))
        };
        html! {
            table {
                thead { tr {
                    @for column in get_visible_columns() {
                        th.text[self.is_text_column(column)] scope="col" { (self.header[column]) }
                    }
                } }
                tbody { @for row in &self.rows { tr { @for column in get_visible_columns() { (row[column].to_html()) } } } }
            }
        }
    }

    fn has_cell(&self, column: usize, predicate: impl Fn(&Cell) -> bool) -> bool {
        self.rows.iter().any(|row| predicate(&row[column]))
    }
}

fn escape_latex(text: &str) -> String {
    let escaped = String::from_iter(text.chars().map(|character| match character {
        '&' | '%' | '$' | '#' | '_' | '{' | '}' => format!("\\{character}"),
        '\\' => "\\textbackslash{}".into(),
        '~' => "\\textasciitilde{}".into(),
        '^' => "\\textasciicircum{}".into(),
        '<' | '>' | '|' => format!("${character}$"),
        _ => character.into(),
    }));
    // The `\\` that ends the previous row would take these as its argument.
    if escaped.starts_with(['[', '*']) {
        format!("{{}}{escaped}")
    } else {
        escaped
    }
}

/// Prevents CSV injection: a spreadsheet evaluates a field that starts like a formula.
pub fn escape_formula(text: &str) -> String {
    match text.trim_start().starts_with(['=', '+', '-', '@']) {
        true => format!("'{text}"),
        false => text.into(),
    }
}
