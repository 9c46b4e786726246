//! Reading the numbers of a delimited table straight into sparse form.
//!
//! A data frame of thousands of columns is slow to build and mostly zeros; this never makes one.

use crate::{Error, Job, Result};

/// How a table is written.
#[derive(Debug, Clone, Copy)]
pub struct Dialect {
    /// The byte between fields. Beside a semicolon, numbers may have a decimal comma.
    pub separator: u8,
    /// The first line below the header, counting from 1.
    pub first_line: usize,
}

/// A field that should hold a number and does not, or that should be empty and is not.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct BadCell {
    /// Its line, counting from 1.
    pub line: usize,
    /// Its row's id.
    pub id: String,
    /// Its place in the row, counting from 0.
    pub field: usize,
    /// What it holds; nothing if the row ends before it.
    pub text: Option<String>,
}

/// The rows of a table up to its first bad cell, in compressed sparse row form.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Numbers {
    /// Each column of text, the ids first.
    pub texts: Vec<Vec<String>>,
    /// Each row's line.
    pub lines: Vec<usize>,
    /// Where each row's cells start, and where the last ends.
    pub row_starts: Vec<i64>,
    /// Each non-zero cell's column.
    pub columns: Vec<i32>,
    /// Each non-zero cell's value.
    pub values: Vec<f64>,
    /// The cell at which reading stopped.
    pub problem: Option<BadCell>,
}

#[derive(Clone, Copy)]
enum Role {
    Empty,
    Text,
    Number(i32),
}

impl Numbers {
    /// Reads the rows of `text`. `texts` are the places of the id and of any other text, and `numbers` the rising
    /// places of the numbers; all other fields must be empty. Rows that are empty or a `#` comment are passed over.
    pub fn parse(text: &str, dialect: Dialect, texts: &[usize], numbers: &[usize], job: &Job) -> Result<Self> {
        crate::error::require(!texts.is_empty() && numbers.is_sorted(), "there must be ids, and rising places")?;
        let mut roles = vec![Role::Empty; texts.iter().chain(numbers).max().map_or(0, |last| last + 1)];
        texts.iter().for_each(|&place| roles[place] = Role::Text);
        numbers.iter().zip(0..).for_each(|(&place, column)| roles[place] = Role::Number(column));
        let skipped: usize = text.split_inclusive('\n').take(dialect.first_line.saturating_sub(1)).map(str::len).sum();
        let body = &text.as_bytes()[skipped..];
        let mut reader =
            csv::ReaderBuilder::new().delimiter(dialect.separator).has_headers(false).flexible(true).from_reader(body);
        let mut table = Self { row_starts: vec![0], texts: vec![Vec::new(); texts.len()], ..Self::default() };
        let mut record = csv::ByteRecord::new();
        while reader.read_byte_record(&mut record).map_err(|error| Error::Invalid(error.to_string()))? {
            job.check()?;
            let mut filled = record.iter().map(<[u8]>::trim_ascii).filter(|field| !field.is_empty());
            if filled.next().is_none_or(|first| first.starts_with(b"#") && filled.next().is_none()) {
                continue;
            }
            // The reader stands after the record's line feed, if it has one.
            let end = reader.position();
            let line =
                dialect.first_line + end.line() as usize - 1 - usize::from(body[end.byte() as usize - 1] == b'\n');
            let text_of = |field: usize| record.get(field).map(|text| String::from_utf8_lossy(text).trim().to_owned());
            let lacking = numbers.get(numbers.partition_point(|&place| place < record.len())).copied();
            if let Some(field) = table.push_row(&record, &roles, dialect.separator == b';').err().or(lacking) {
                let id = text_of(texts[0]).unwrap_or_default();
                table.problem = Some(BadCell { line, id, field, text: text_of(field) });
                break;
            }
            for (column, &place) in table.texts.iter_mut().zip(texts) {
                column.push(text_of(place).unwrap_or_default());
            }
            table.lines.push(line);
            table.row_starts.push(table.values.len() as i64);
        }
        Ok(table)
    }

    fn push_row(
        &mut self,
        record: &csv::ByteRecord,
        roles: &[Role],
        decimal_comma: bool,
    ) -> std::result::Result<(), usize> {
        for (place, field) in record.iter().enumerate() {
            match roles.get(place).copied().unwrap_or(Role::Empty) {
                Role::Number(column) if field != b"0" && field != b"0.0" => {
                    let value = number(field, decimal_comma).ok_or(place)?;
                    if value != 0.0 {
                        self.columns.push(column);
                        self.values.push(value);
                    }
                }
                Role::Empty if !field.trim_ascii().is_empty() => return Err(place),
                _ => {}
            }
        }
        Ok(())
    }
}

fn number(field: &[u8], decimal_comma: bool) -> Option<f64> {
    let digits = field.strip_suffix(b".0").unwrap_or(field);
    if (1..16).contains(&digits.len()) && digits.iter().all(u8::is_ascii_digit) {
        return Some(digits.iter().fold(0, |value, digit| 10 * value + i64::from(digit - b'0')) as f64);
    }
    let text = str::from_utf8(field).ok()?.trim();
    let value = text.parse().ok().or_else(|| text.replace(',', ".").parse().ok().filter(|_| decimal_comma))?;
    f64::is_finite(value).then_some(value)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn parse(text: &str, separator: u8) -> Numbers {
        Numbers::parse(text, Dialect { separator, first_line: 2 }, &[0], &[1, 2], &Job::new(1).unwrap()).unwrap()
    }

    #[test]
    fn quotes_spaces_and_empty_rows_change_nothing() {
        let numbers = parse("id;a;b\n\"x;1\";0; 2,5\n\n;;\n# note\n y ;\"3\";0.0;", b';');
        assert_eq!((numbers.texts.concat(), numbers.lines), (vec!["x;1".to_owned(), "y".to_owned()], vec![2, 6]));
        assert_eq!((numbers.row_starts, numbers.columns, numbers.values), (vec![0, 1, 2], vec![1, 0], vec![2.5, 3.0]));
    }

    #[test]
    fn the_first_bad_cell_is_reported() {
        for (row, field, text) in [("y,NaN,1", 1, Some("NaN")), ("y,1", 2, None), ("y,1,2,3", 3, Some("3"))] {
            let expected = BadCell { line: 3, id: "y".to_owned(), field, text: text.map(str::to_owned) };
            assert_eq!(parse(&format!("id,a,b\nx,1,2\n{row}\nz,,\n"), b',').problem, Some(expected));
        }
    }

    proptest! {
        #![proptest_config(crate::random::seeded_cases(500))]
        #[test]
        fn any_text_gives_a_consistent_table(text in "[0-9a,,,\"#. é\n\n\r-]{0,80}") {
            let numbers = parse(&text, b',');
            prop_assert_eq!(numbers.texts[0].len() + 1, numbers.row_starts.len());
            prop_assert!(numbers.values.iter().all(|value| value.is_finite() && *value != 0.0));
        }
    }
}
