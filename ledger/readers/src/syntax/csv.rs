//! CSV, TSV and Markdown tables, as people save them: with a title above the header, and a total below the rows.

mod cell;
mod lines;

use std::collections::HashSet;
use std::path::Path;

use ledger_schemas::Name;
use serde_json::Value;

use self::lines::{LINES_SAMPLED, Line};
use crate::error::{Problem, ReadError};
use crate::phrase;
use crate::tree::Object;

/// What the label of a row that sums up the others is made of.
const TOTAL_WORDS: &str = "total totals grand subtotal sum mean average avg overall";
/// What people write in place of a number that they do not have.
const NO_NUMBER: &str = "n_a na nan null none error failed timeout skipped oom inf div_0 value num";
/// A longer cell is a sentence, and not the name of a column.
const MOST_WORDS_IN_A_NAME: usize = 8;
/// A total is printed with few digits, so it agrees with its rows only this closely.
const TOTAL_TOLERANCE: f64 = 0.01;
/// No table ends in more rows of totals than this. Any before them are ordinary rows.
const MOST_TOTALS: usize = 8;

/// Whether a column of this name holds scores or outputs. That tells a table with no numbers from prose.
pub(crate) type NamesValues<'a> = &'a dyn Fn(&str) -> bool;

/// A table, and what stands around it.
#[derive(Default)]
pub(crate) struct Table {
    /// Each row, with the line on which it starts.
    pub rows: Vec<(usize, Object)>,
    /// Lines such as `model,gpt2` above the header.
    pub preamble: Vec<Object>,
    /// Titles, comments and footnotes.
    pub remarks: Vec<String>,
    /// Total rows by their label, and whether each follows from the rows above it.
    pub totals: Vec<(String, Object, bool)>,
    /// Whether a column is named as scores or outputs are.
    pub names_values: bool,
}

/// The table in `text`. `None` if it has no header, as prose has none.
pub(crate) fn parse(
    text: &str,
    path: &Path,
    names_values: NamesValues,
) -> Option<Result<Table, ReadError>> {
    // Excel may name the delimiter in a line of its own. Comments may hold any number of quotes and commas.
    let is_remark =
        |line: &&str| line.trim().is_empty() || is_comment(line) || line.starts_with("sep=");
    let remarks: Vec<&str> = text.split_inclusive('\n').take_while(is_remark).collect();
    let body = "\n".repeat(remarks.len()) + &text[remarks.iter().map(|line| line.len()).sum()..];
    let delimiter = lines::choose_delimiter(&body);
    let mut lines: Vec<Line> = lines::split(&body, delimiter).collect();
    let (width, _) = lines::usual_width(&lines[..lines.len().min(LINES_SAMPLED)]);

    let mut table = Table::default();
    let comments = remarks.iter().filter(|line| is_comment(line));
    table
        .remarks
        .extend(comments.map(|line| line.trim().to_owned()));
    let header_at = find_header(&lines, width, delimiter, names_values)?;
    let rows = lines.split_off(header_at + 1);
    let header = lines.pop()?;
    let grid = Grid {
        header: &header,
        rows: &rows,
        delimiter,
    };
    table.names_values = header.filled().any(names_values);
    if !table.names_values && grid.is_prose() {
        return None;
    }

    let above = lines
        .last()
        .filter(|line| line.cells.len() == header.cells.len());
    let names = column_names(&header, above);
    for line in &lines {
        table.add_above(line, delimiter);
    }
    Some(grid.read(&names, &mut table, path).map(|()| table))
}

/// `# saved by hand`. A header may begin with a column called `#`.
fn is_comment(line: &str) -> bool {
    line.strip_prefix('#')
        .is_some_and(|rest| !rest.starts_with([',', ';', '\t']))
}

/// The first line that names most of the columns. Of a header in two rows, that is the lower one.
fn find_header(
    lines: &[Line],
    width: usize,
    delimiter: u8,
    names_values: NamesValues,
) -> Option<usize> {
    let numbers = |line: &Line| {
        line.filled()
            .filter(|text| cell::number(text, delimiter).is_some())
            .count()
    };
    let mut candidates = lines.iter().take(LINES_SAMPLED).enumerate().peekable();
    while let Some((index, line)) = candidates.next() {
        let names: HashSet<&str> = line.filled().collect();
        let next = candidates.peek().map(|(_, next)| *next);
        let next_is_names =
            next.is_some_and(|next| numbers(next) == 0 && next.filled().count() > names.len());
        let only_next_names_values = !line.filled().any(names_values)
            && next.is_some_and(|next| numbers(next) == 0 && next.filled().any(names_values));
        // pandas leaves the name of its index blank, so a header may lack its first name.
        let lacks_only_first = line
            .cells
            .iter()
            .skip(1)
            .all(|name| !name.trim().is_empty());
        let is_title =
            line.cells.len() < width || (names.len() == 1 && width > 1 && !lacks_only_first);
        let is_above_header = (next_is_names && !(lacks_only_first && names.len() + 1 == width))
            || only_next_names_values;
        let has_rows_below = index + 2 < lines.len();
        if (is_title && next.is_some())
            || (is_above_header && has_rows_below && !line.filled().any(names_values))
        {
            continue;
        }
        let is_name = |name: &&str| {
            name.split(' ').count() <= MOST_WORDS_IN_A_NAME && !name.contains(['{', '"'])
        };
        return names.iter().all(is_name).then_some(index);
    }
    None
}

/// A different name for each column. One that is blank or repeated takes the word above it, or else its position.
fn column_names(header: &Line, above: Option<&Line>) -> Vec<String> {
    let own: Vec<&str> = header.cells.iter().map(|name| name.trim()).collect();
    let mut seen = HashSet::new();
    let repeated: HashSet<&str> = own
        .iter()
        .copied()
        .filter(|name| !seen.insert(*name))
        .collect();
    let (mut names, mut taken, mut group) = (Vec::new(), HashSet::new(), "");
    for (index, name) in own.into_iter().enumerate() {
        // A merged cell stands over its first column alone.
        let over = above.map_or("", |line| line.cells[index].trim());
        if !over.is_empty() {
            group = over;
        }
        let mut name = match name {
            "" => over.to_owned(),
            name if repeated.contains(name) => phrase::join(group, ".", name),
            name => name.to_owned(),
        };
        while name.is_empty() || !taken.insert(name.clone()) {
            name = phrase::join(&name, " ", &format!("column {}", index + 1));
        }
        names.push(name);
    }
    names
}

impl Table {
    /// Whether `text` is part of a column's name.
    pub fn has_in_header(&self, text: &str) -> bool {
        self.rows
            .first()
            .is_none_or(|(_, row)| row.keys().any(|name| name.contains(text)))
    }

    fn add_above(&mut self, line: &Line, delimiter: u8) {
        match line.cells.as_slice() {
            [key, value, ..]
                if line.filled().count() == 2 && !key.is_empty() && !value.is_empty() =>
            {
                let field = (key.trim().to_owned(), cell::value(value.trim(), delimiter));
                self.preamble.push(Object::from_iter([field]));
            }
            _ => self
                .remarks
                .push(line.filled().collect::<Vec<_>>().join(" ")),
        }
    }

    /// Takes out the last rows while they are labelled as totals.
    fn take_totals(&mut self) {
        let is_total = |label: &&str| Name::new(label).is_made_of(&[TOTAL_WORDS]);
        let mut totals = Vec::new();
        while let [_, .., (_, last)] = self.rows.as_slice()
            && totals.len() < MOST_TOTALS
        {
            let label = last
                .values()
                .find(|value| !value.is_null())
                .and_then(Value::as_str);
            let Some(label) = label.filter(is_total).map(str::to_owned) else {
                break;
            };
            totals.extend(self.rows.pop().map(|(_, row)| (label, row)));
        }
        for (label, mut total) in totals {
            total.retain(|_, value| !value.is_null() && *value != *label);
            let follows = total
                .iter()
                .all(|(column, value)| self.is_sum_or_mean(column, value));
            self.totals.push((label, total, follows));
        }
    }

    fn is_sum_or_mean(&self, column: &str, total: &Value) -> bool {
        let numbers: Vec<f64> = self
            .rows
            .iter()
            .filter_map(|(_, row)| row.get(column)?.as_f64())
            .collect();
        let sum: f64 = numbers.iter().sum();
        let is_close = |exact: f64| {
            total
                .as_f64()
                .is_some_and(|total| (total - exact).abs() <= TOTAL_TOLERANCE * exact.abs())
        };
        is_close(sum) || is_close(sum / numbers.len() as f64)
    }

    /// Drops a column with no name that only counts the rows. Any other content would keep it.
    fn drop_row_numbers(&mut self, name: &str) {
        let counts_from = |first: u64| {
            (first..)
                .zip(&self.rows)
                .all(|(number, (_, row))| row[name] == number)
        };
        if counts_from(0) || counts_from(1) {
            for (_, row) in &mut self.rows {
                row.shift_remove(name);
            }
        }
    }
}

/// A header and the lines below it.
struct Grid<'a> {
    header: &'a Line,
    rows: &'a [Line],
    delimiter: u8,
}

impl Grid<'_> {
    fn is_number(&self, text: &str) -> bool {
        cell::number(text, self.delimiter).is_some()
    }

    /// The columns in which most of `rows` have a number.
    fn numeric_columns(&self, rows: &[Line]) -> Vec<usize> {
        let rows = &rows[..rows.len().min(LINES_SAMPLED)];
        let has_number = |row: &&Line, column: usize| {
            row.cells
                .get(column)
                .is_some_and(|text| self.is_number(text))
        };
        let is_numeric = |column: &usize| {
            2 * rows.iter().filter(|row| has_number(row, *column)).count() > rows.len()
        };
        (0..self.header.cells.len()).filter(is_numeric).collect()
    }

    /// Whether the header has a space after every delimiter. If not, an output's leading space is part of it.
    fn is_spaced(&self) -> bool {
        let mut later_names = self
            .header
            .cells
            .iter()
            .skip(1)
            .filter(|name| !name.is_empty())
            .peekable();
        later_names.peek().is_some() && later_names.all(|name| name.starts_with(' '))
    }

    /// Prose has commas too, but it has spaces after them and no column of numbers.
    fn is_prose(&self) -> bool {
        let has_numbers = !self.numeric_columns(self.rows).is_empty();
        let has_odd_name = self.header.filled().any(|name| name.contains(['=', '<']));
        self.header.cells.len() < 2 || (!has_numbers && (self.is_spaced() || has_odd_name))
    }

    /// Whether the header is only the first row. Whole numbers may name columns of fractions, as batch sizes do.
    fn lacks_header(&self) -> bool {
        let is_fraction =
            |text: &str| cell::number(text, self.delimiter).is_some_and(|number| number.is_f64());
        let is_like_its_column = |&column: &usize| {
            let mut cells = self
                .rows
                .iter()
                .take(LINES_SAMPLED)
                .filter_map(|row| row.cells.get(column));
            let name = &self.header.cells[column];
            is_fraction(name) || (self.is_number(name) && !cells.any(|text| is_fraction(text)))
        };
        let numeric = self.numeric_columns(self.rows);
        2 * numeric
            .iter()
            .filter(|column| is_like_its_column(column))
            .count()
            > numeric.len()
    }

    /// A first row that has words wherever the others have numbers, such as a row of units.
    fn second_header(&self) -> Option<&Line> {
        let (first, others) = self.rows.split_first()?;
        let numeric = self.numeric_columns(others);
        let cells: Vec<&str> = numeric
            .iter()
            .filter_map(|column| Some(first.cells.get(*column)?.trim()))
            .collect();
        let is_word = |text: &&str| {
            !text.is_empty()
                && !Name::new(text).is(NO_NUMBER)
                && !text.trim_matches(['-', '–', '?']).is_empty()
        };
        let has_number = cells.iter().any(|text| self.is_number(text));
        (!has_number && cells.iter().any(is_word)).then_some(first)
    }

    fn read(&self, names: &[String], table: &mut Table, path: &Path) -> Result<(), ReadError> {
        let refuse =
            |line: &Line, cause: String| Err(Problem::Malformed(cause).at(path, line.number));
        if let Some(line) = std::iter::once(self.header)
            .chain(self.rows)
            .find(|line| line.has_open_quote)
        {
            return refuse(
                line,
                "a quote opens here and is not closed; a quote inside a cell must be doubled"
                    .into(),
            );
        }
        if self.lacks_header() {
            return refuse(
                self.header,
                "the first row has numbers where the others have; add a row of column names".into(),
            );
        }
        if let Some(line) = self.second_header() {
            let cause = "the row has words where those below have numbers, like a second header; keep one header row";
            return refuse(line, cause.into());
        }
        let is_spaced = self.is_spaced();
        for (index, line) in self.rows.iter().enumerate() {
            let is_sentence =
                line.filled().count() == 1 && line.cells[0].trim().contains(' ') && names.len() > 1;
            let is_footnote =
                is_sentence && (index + 1 == self.rows.len() || is_comment(&line.cells[0]));
            let has_surplus = line
                .cells
                .iter()
                .skip(names.len())
                .any(|text| !text.trim().is_empty());
            if is_footnote {
                table.remarks.push(line.cells[0].clone());
            } else if line.cells.len() < names.len() || has_surplus {
                let (found, wanted) = (phrase::count(line.cells.len(), "field"), names.len());
                return refuse(
                    line,
                    format!("the row has {found}, and the header {wanted}"),
                );
            } else if line.cells != self.header.cells {
                let cells = line.cells.iter().map(|text| self.value(text, is_spaced));
                table
                    .rows
                    .push((line.number, names.iter().cloned().zip(cells).collect()));
            }
        }
        table.take_totals();
        if self.header.cells[0].trim().is_empty() {
            table.drop_row_numbers(&names[0]);
        }
        Ok(())
    }

    fn value(&self, text: &str, is_spaced: bool) -> Value {
        let text = match self.delimiter {
            b'|' => text.trim(),
            _ if is_spaced => text.strip_prefix(' ').unwrap_or(text),
            _ => text,
        };
        cell::value(text, self.delimiter)
    }
}
