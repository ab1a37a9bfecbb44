//! A builder of one self-contained HTML page.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use crate::{Figure, Table};

pub struct Page {
    title: String,
    sections: Vec<Markup>,
}

impl Page {
    pub fn new(title: &str) -> Self {
        Self {
            title: title.into(),
            sections: Vec::new(),
        }
    }

    pub fn add_heading(&mut self, text: &str) {
        self.sections.push(html! { h2 { (text) } });
    }

    pub fn add_paragraph(&mut self, text: &str) {
        self.sections.push(html! { p { (text) } });
    }

    /// Adds a definition list of names and values.
    pub fn add_definitions(&mut self, entries: &[(impl AsRef<str>, impl AsRef<str>)]) {
        self.sections.push(html! {
            dl { @for (name, value) in entries { dt { (name.as_ref()) } dd { (value.as_ref()) } } }
        });
    }

    pub fn add_table(&mut self, table: &Table, caption: &str) {
        self.sections.push(html! {
            figure { div.wide { (table.to_html()) } figcaption { (caption) } }
        });
    }

    pub fn add_figure(&mut self, figure: &Figure, caption: &str) {
        // `plotters` has escaped the text in it.
        let svg = PreEscaped(figure.to_svg());
        self.sections.push(html! {
            figure.single[figure.panels.len() == 1] {
                div role="img" aria-label=(caption) { (svg) }
                figcaption { (caption) }
            }
        });
    }

    /// Adds a collapsible block of preformatted text.
    pub fn add_listing(&mut self, name: &str, text: &str, is_expanded: bool) {
        self.sections.push(html! {
            details open[is_expanded] { summary { (name) } pre { (text) } }
        });
    }

    pub fn to_html(&self) -> String {
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                    title { (self.title) }
                    style { (PreEscaped(include_str!("page.css"))) }
                }
                body { h1 { (self.title) } @for section in &self.sections { (section) } }
            }
        };
        page.into_string()
    }
}
