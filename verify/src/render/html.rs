//! The report as one page, with no script and nothing to fetch.

mod flips;
mod history;
mod plots;
mod timeline;
mod tokens;

use minijinja::value::Serde;
use minijinja::{Environment, context};
use serde::Serialize;

pub use self::history::history_page;
use super::outline::{Bounds, Outline};
use super::{Document, Style};

const BOUNDS: Bounds = Bounds {
    parts: 100,
    entries: 200,
    diff_lines: 120,
    sentence: 2000,
    value: 400,
};
/// Only this many comparisons of one page, the worst, get plots and tokens.
const MOST_ILLUSTRATED: usize = 8;

/// What is drawn for one comparison.
#[derive(Default, Serialize)]
struct Pictures {
    flips: Vec<flips::Flips>,
    plots: Vec<plots::Plot>,
    strips: Vec<tokens::Strip>,
}

pub(super) fn render(document: Document, style: &Style) -> String {
    let mut outline = Outline::of(document);
    if !style.all {
        outline.abridge(BOUNDS);
    }
    let illustrated = if style.all {
        usize::MAX
    } else {
        MOST_ILLUSTRATED
    };
    let of_parts = outline.parts.iter().enumerate().map(|(index, part)| {
        if index < illustrated {
            pictures(part, style)
        } else {
            Pictures::default()
        }
    });
    let context = context! {
        command => document.command(),
        version => env!("CARGO_PKG_VERSION"),
        whole => Serde(&outline),
        pictures => Serde(pictures(&outline, style)),
        pictures_of_parts => Serde(of_parts.collect::<Vec<_>>()),
    };
    let page = || {
        let mut environment = Environment::new();
        environment.add_template("page.css", include_str!("html/page.css"))?;
        // The name's ending turns escaping on.
        environment.add_template("page.html", include_str!("html/page.html"))?;
        environment.get_template("page.html")?.render(context)
    };
    page().expect("the template is embedded, and tested on every kind of document") + "\n"
}

fn pictures(outline: &Outline, style: &Style) -> Pictures {
    let of_report = |report| Pictures {
        flips: flips::of(report, style.all),
        plots: plots::of(report),
        strips: tokens::of(report),
    };
    outline.comparison.map(of_report).unwrap_or_default()
}
