//! Reads the list of `lake forget --values-from`: one value on each line, or one column of a CSV file.
//!
//! An error names a line, and never a value.

use std::path::Path;

use csv::{ReaderBuilder, StringRecord, Trim};

use crate::failure::{Failure, Result};
use crate::text_file;

const MAX_MEGABYTES: u64 = 64;
const DELIMITERS: [u8; 4] = *b",;\t|";
/// A title may come before a table's header, within this many rows.
const HEADER_WITHIN: usize = 10;

type Values = (Vec<String>, Option<String>);

/// The values, and the header that they were under. That is `csv_column`, or else one of `columns`.
///
/// The path `-` is standard input.
pub(crate) fn read(path: &Path, csv_column: Option<&String>, columns: &[String]) -> Result<Values> {
    let refuse = |message: String| {
        Failure::usage(message)
            .hint("give UTF-8 text with one value on each line, or CSV and its header with --csv-column")
    };
    let text = text_file::read(path, MAX_MEGABYTES).map_err(refuse)?;
    let is_csv =
        path.extension().is_some_and(|ending| ["csv", "tsv"].iter().any(|known| ending.eq_ignore_ascii_case(known)));
    let found =
        parse(&text, csv_column.map_or(columns, std::slice::from_ref), is_csv).and_then(|found| match csv_column {
            Some(name) if found.1.is_none() => Err(format!("no header is called `{name}`")),
            _ => Ok(found),
        });
    found.map_err(|cause| refuse(format!("{}: {cause}", text_file::name(path))))
}

/// Reads a JSON array of strings.
pub(crate) fn read_json(path: &Path) -> Result<Vec<String>> {
    let text = text_file::read(path, MAX_MEGABYTES).map_err(Failure::usage)?;
    // The library's message would quote the value.
    serde_json::from_str(&text).map_err(|error| {
        Failure::usage(format!(
            "{}: line {} is not part of a JSON array of strings",
            text_file::name(path),
            error.line()
        ))
    })
}

fn parse(text: &str, names: &[String], is_csv: bool) -> Result<Values, String> {
    let (values, header) = match find_header(text, names) {
        Some(header) => (cells_under(text, &header)?, Some(header.row[header.columns[0]].to_owned())),
        None if is_csv => without_header(only_cells(text)?, names)?,
        None => lines(text, names)?,
    };
    if values.is_empty() { Err("it has no value".to_owned()) } else { Ok((values, header)) }
}

/// Whether a line ends with the last word of a column's name, as `Ticket ID` does for `user_id`. The values under such a
/// header may be other people's.
fn is_like_a_header(line: &str, names: &[String]) -> bool {
    let last_word =
        |text: &str| text.trim_matches('"').to_lowercase().rsplit(['.', '_', ' ', '-']).next().map(str::to_owned);
    names.iter().any(|name| last_word(name) == last_word(line)) && !line.contains('@')
}

fn rows(text: &str, delimiter: u8) -> impl Iterator<Item = StringRecord> {
    let reader = ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .trim(Trim::All)
        .delimiter(delimiter)
        .from_reader(text.as_bytes());
    // A flexible reader of valid text in memory cannot fail.
    reader.into_records().flatten().filter(|row| row.iter().any(|cell| !cell.is_empty()))
}

fn line_of(row: &StringRecord) -> u64 {
    row.position().map_or(0, csv::Position::line)
}

/// The header of a table that has several columns.
struct Header {
    delimiter: u8,
    position: usize,
    row: StringRecord,
    /// Where it names the column.
    columns: Vec<usize>,
}

fn find_header(text: &str, names: &[String]) -> Option<Header> {
    let with = |delimiter| {
        rows(text, delimiter).take(HEADER_WITHIN).enumerate().find_map(|(position, row)| {
            let columns: Vec<_> = (0..row.len()).filter(|at| names.iter().any(|name| name == &row[*at])).collect();
            (row.len() > 1 && !columns.is_empty()).then_some(Header { delimiter, position, row, columns })
        })
    };
    DELIMITERS.into_iter().filter_map(with).min_by_key(|header| header.position)
}

fn cells_under(text: &str, header: &Header) -> Result<Vec<String>, String> {
    let [column] = header.columns[..] else {
        return Err(format!("line {} names more than one column to take", line_of(&header.row)));
    };
    let (mut values, has_open_quote) = (Vec::new(), text.matches('"').count() % 2 == 1);
    for row in rows(text, header.delimiter).skip(header.position + 1).filter(|row| *row != header.row) {
        // An unquoted delimiter would have moved another column's text into this one.
        if row.iter().skip(header.row.len()).any(|cell| !cell.is_empty()) {
            return Err(format!("line {} has more cells than the header", line_of(&row)));
        }
        row.iter().filter(|_| has_open_quote).try_for_each(|cell| on_one_line(&row, cell))?;
        values.extend(value_in(&row, column)?);
    }
    Ok(values)
}

/// An unclosed quote makes one cell of all the later lines, whose values would then not be erased.
fn on_one_line(row: &StringRecord, cell: &str) -> Result<(), String> {
    match cell.contains(['\n', '\r']) {
        true => Err(format!("a cell on line {} runs over several lines; is a quote not closed?", line_of(row))),
        false => Ok(()),
    }
}

fn value_in(row: &StringRecord, column: usize) -> Result<Option<String>, String> {
    let value = row.get(column).ok_or_else(|| format!("line {} has fewer cells than the header", line_of(row)))?;
    on_one_line(row, value)?;
    Ok((!value.is_empty()).then(|| value.to_owned()))
}

/// The values of a CSV file that must have one column, since no header names one of several.
fn only_cells(text: &str) -> Result<Vec<String>, String> {
    let several = |line| format!("line {line} has several cells, and no header has the exact name of the column");
    let is_table = |delimiter: &u8| rows(text, *delimiter).take(HEADER_WITHIN).all(|row| row.len() > 1);
    // `|` is common within ids, such as `auth0|123`.
    let delimiter = DELIMITERS[..3].iter().copied().find(is_table).unwrap_or(b',');
    let mut values = Vec::new();
    for row in rows(text, delimiter) {
        if row.iter().skip(1).any(|cell| !cell.is_empty()) {
            return Err(several(line_of(&row)));
        }
        values.extend(value_in(&row, 0)?);
    }
    Ok(values)
}

/// Each line is a value, whatever it contains.
fn lines(text: &str, names: &[String]) -> Result<Values, String> {
    let lines: Vec<_> = text.split(['\n', '\r']).map(str::trim).filter(|line| !line.is_empty()).collect();
    let is_quoted = |line: &&str| line.len() > 1 && line.starts_with('"') && line.ends_with('"');
    if lines.first().is_some_and(|first| is_quoted(first) && names.iter().any(|name| name == first.trim_matches('"'))) {
        return without_header(only_cells(text)?, names);
    }
    if serde_json::from_str::<Vec<serde::de::IgnoredAny>>(text).is_ok() {
        return Err("it is a JSON array".to_owned());
    }
    let is_a_header_row = |delimiter: &u8| {
        let cells = lines.first().map(|first| first.split(char::from(*delimiter))).into_iter().flatten();
        cells.clone().count() > 1 && cells.into_iter().any(|cell| is_like_a_header(cell.trim(), names))
    };
    if DELIMITERS.iter().any(is_a_header_row) {
        return Err("its first line looks like a header, and no cell has the exact name of the column".to_owned());
    }
    let (values, header) = without_header(lines.into_iter().map(str::to_owned).collect(), names)?;
    if !values.is_empty() && values.iter().all(|value| is_quoted(&value.as_str())) {
        return Err("every value is in quotes; remove them, or end the file's name with .csv".to_owned());
    }
    Ok((values, header))
}

fn without_header(mut values: Vec<String>, names: &[String]) -> Result<Values, String> {
    let header = values.first().is_some_and(|first| names.contains(first)).then(|| values.remove(0));
    match values.first().filter(|first| header.is_none() && is_like_a_header(first, names)) {
        Some(_) => Err("its first line looks like a header, and is not the exact name of the column".to_owned()),
        None => Ok((values, header)),
    }
}

#[cfg(test)]
mod tests {
    fn parse(text: &str, name: &str, is_csv: bool) -> Result<Vec<String>, String> {
        super::parse(text, &[name.to_owned()], is_csv).map(|(values, _)| values)
    }

    #[test]
    fn a_header_that_only_resembles_the_column_is_refused() {
        let texts = ["id,user\n1,ann\n", "id\n1\n", "User ID\nann\n", "Ticket ID;who\n1;ann\n"];
        for (text, is_csv) in texts.into_iter().flat_map(|text| [(text, false), (text, true)]) {
            assert!(parse(text, "user.id", is_csv).unwrap_err().contains("exact name"), "{text:?}");
        }
    }

    #[test]
    fn a_list_gives_the_same_values_however_it_was_saved() {
        let plain = [
            "ann\nbob\n",
            "ann\r\nbob",
            "\n ann \r\rbob\t\n\n",
            "user_id\nann\nbob\n",
            "\"user_id\"\n\"ann\"\n\"bob\"\n",
        ];
        let tables = [
            "n,user_id\n1,ann\n2,\"bob\"\n",
            "Requests\n\nuser_id;why\nann;\"a,\nb\"\n;\nbob;\n",
            "user_id\tn\nann\t1\nbob\t2",
        ];
        for (text, is_csv) in plain.into_iter().chain(tables).flat_map(|text| [(text, false), (text, true)]) {
            assert_eq!(parse(text, "user_id", is_csv).unwrap(), ["ann", "bob"], "{text:?}");
        }
    }

    #[test]
    fn a_line_of_a_list_stays_one_value() {
        let values = ["Smith, Ann", "x' OR '1'='1", "# a;b|c", "\"bob\"", "-5"];
        assert_eq!(parse(&values.join("\n"), "name", false).unwrap(), values);
        assert_eq!(parse("\"Smith, Ann\"\nauth0|1\n", "name", true).unwrap(), ["Smith, Ann", "auth0|1"]);
    }

    #[test]
    fn an_unclear_list_is_refused_without_its_values() {
        for (text, is_csv, cause) in [
            ("ann,1\nbob,2\n", true, "line 1 has several cells"),
            ("ann;1\nbob;2\n", true, "line 1 has several cells"),
            ("id,n\nann,x,1\n", false, "line 2 has more cells"),
            ("n,id\n1,ann\nbob\n", false, "line 3 has fewer cells"),
            ("id,why\nann,\"a\nbob,b\n", false, "line 2 runs over several lines"),
            ("id,id\nann,bob\n", false, "more than one"),
            ("id\n\"ann\nbob\n", true, "line 2 runs over several lines"),
            ("\"ann\"\n\"bob\"\n", false, "every value is in quotes"),
            ("[\"ann\", \"bob\"]", false, "JSON array"),
            ("id\n\n", false, "no value"),
        ] {
            let error = parse(text, "id", is_csv).unwrap_err();
            assert!(error.contains(cause) && !error.contains("ann"), "{text:?}: {error}");
        }
    }
}
