//! Writes CSV whose cells stay text when a spreadsheet opens it.

use csv::{QuoteStyle, WriterBuilder};
use lake_engine::Timestamp;

use crate::failure::{Failure, Result};

/// A spreadsheet runs a cell that starts with one of these, even after spaces. The last four are their full-width forms.
const FORMULA_STARTS: [char; 8] = ['=', '+', '-', '@', '\u{ff1d}', '\u{ff0b}', '\u{ff0d}', '\u{ff20}'];

fn as_text(cell: String) -> String {
    let could_run = cell.starts_with(['\t', '\r', '\n']) || cell.trim_start().starts_with(FORMULA_STARTS);
    if could_run { format!("'{cell}") } else { cell }
}

pub(crate) fn time(at: Timestamp) -> String {
    at.to_rfc3339_opts(chrono::SecondsFormat::Secs, true)
}

pub(crate) fn csv<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> Result<String> {
    // Some spreadsheets split at `;`, which would start a new cell within unquoted text.
    let mut writer = WriterBuilder::new()
        .quote_style(QuoteStyle::NonNumeric)
        .from_writer(format!("{}\n", header.join(",")).into_bytes());
    for row in rows {
        writer.write_record(row.map(as_text)).map_err(Failure::failed)?;
    }
    String::from_utf8(writer.into_inner().map_err(Failure::failed)?).map_err(Failure::failed)
}

#[cfg(test)]
mod tests {
    use super::csv;

    #[test]
    fn no_cell_can_start_a_formula() {
        let rows = [["=1+1", " @SUM(A1)"], ["a;=b \"c\"", "12"], ["\t-2", "x\n+y"]].map(|row| row.map(str::to_owned));
        let expected = "a,b\n\"'=1+1\",\"' @SUM(A1)\"\n\"a;=b \"\"c\"\"\",12\n\"'\t-2\",\"x\n+y\"\n";
        assert_eq!(csv(["a", "b"], rows).unwrap(), expected);
    }
}
