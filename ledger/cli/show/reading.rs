//! How a foreign file was read. The labels are the keys of `[read]` in `ledger.toml`, where one can correct them.

use ledger_schemas::{Class, Classes, Group, ONLY_TABLE, Run};
use ledger_verify::render::counted;

/// How many tables are described without `--all`.
const TABLES_SHOWN: usize = 4;

type Section = (String, Vec<(&'static str, String)>);

/// One section for each table of rows, and one for the fields outside them that were hidden.
pub(super) fn sections(run: &Run, classes: &Classes, all: bool) -> Vec<Section> {
    let Some(reading) = &run.manifest.reading else {
        return Vec::new();
    };
    let shown = if all { usize::MAX } else { TABLES_SHOWN };
    let mut sections = Vec::new();
    for table in reading.tables.iter().take(shown) {
        let lists = [
            ("id", &table.id),
            ("prompt", &table.prompt),
            ("output", &table.output),
            ("scores", &table.scores),
            ("metrics", &table.metrics),
            ("measured", &table.measurements),
            ("facts", &table.facts),
            ("hidden", &table.hidden),
            ("residue", &table.residue),
        ];
        let filled = lists.into_iter().filter(|(_, fields)| !fields.is_empty());
        let place = if table.name == ONLY_TABLE {
            String::new()
        } else {
            format!(" in {}", table.name)
        };
        let title = format!("Read as {}{place}", counted(table.rows, "row"));
        sections.push((
            title,
            filled
                .map(|(label, fields)| (label, fields.join(", ")))
                .collect(),
        ));
    }
    if let more @ 1.. = reading.tables.len().saturating_sub(shown) {
        sections.push((
            format!("and {}", counted(more as u64, "more table")),
            Vec::new(),
        ));
    }

    let fields = run
        .manifest
        .facts
        .seen()
        .filter(|(path, _)| classes.of(path) == Class::Incidental);
    let hidden: Vec<&str> = fields
        .filter_map(|(path, _)| Group::Incidental.member(path))
        .collect();
    if !hidden.is_empty() {
        let title = if reading.tables.is_empty() {
            "Read as fields alone"
        } else {
            "Outside the rows"
        };
        sections.push((title.to_owned(), vec![("hidden", hidden.join(", "))]));
    }
    sections
}
