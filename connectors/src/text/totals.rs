//! Finds a spreadsheet's row of totals, which as data would count every other row twice.

use sortilege_operators::columns::doubles;

use super::blocks::Blocks;
use super::dialect::Marks;
use super::grid::Grid;
use super::reading::Reading;
use crate::Failure;
use crate::codec::Opened;

/// Whether a first cell announces one.
#[inline]
pub(super) fn is_label(cell: &str) -> bool {
    let word = cell.trim_ascii().trim_end_matches(':');
    ["total", "totals", "grand total", "sum"].iter().any(|label| label.eq_ignore_ascii_case(word))
}

/// Whether the last row has, in some column, the sum of two or more numbers above it.
pub(super) fn last_row_adds_up(
    opened: &Opened,
    blocks: &Blocks,
    marks: Marks,
    readings: &[Reading],
) -> Result<bool, Failure> {
    // For each column: how many numbers it has, their sum, and its last cell's.
    let mut columns = vec![(0, 0.0, None); readings.len()];
    for (start, length) in blocks.spans(opened.length) {
        let block = opened.copy(start, length)?;
        let grid = Grid::new(&block, marks, readings.len())?;
        for (at, ((count, sum, last), reading)) in columns.iter_mut().zip(readings).enumerate() {
            if matches!(reading, Reading::Integer | Reading::Decimal(_)) {
                for number in &doubles(&reading.column(grid.column(at)))? {
                    *count += usize::from(number.is_some());
                    *sum += number.unwrap_or(0.0);
                    *last = number;
                }
            }
        }
    }
    // A spreadsheet adds its numbers before it rounds them.
    let adds_up = |sum: f64, total: f64| (sum - 2.0 * total).abs() < total.abs() / 100.0;
    Ok(columns.into_iter().any(|(count, sum, last)| count > 2 && last.is_some_and(|last| adds_up(sum, last))))
}
