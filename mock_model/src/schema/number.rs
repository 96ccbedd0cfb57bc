//! Generates numbers that satisfy bounds and `multipleOf`.
//!
//! Candidates lie on a decimal grid and are counted in integers. Floats appear only because JSON Schema
//! states its bounds in them.

use serde_json::Value;

use super::boundaries::Boundary;
use super::conjunction::SchemaConjunction;

/// Variations wrap around at this distance from the default value, so that numbers stay realistic.
const MAX_DISTANCE: i128 = 100_000;
/// The boundary values of a number whose schema has no tighter bound. If its whole range is beyond one, the last
/// variation is used.
const LOWEST_VALUE: i128 = -500;
const HIGHEST_VALUE: i128 = 100_000;
const MAX_DECIMALS: u32 = 12;

/// Returns the valid number that is `variation` steps from the one nearest to 1, or the edge case (lowest, zero or
/// highest) that `boundary` selects.
pub(super) fn generate_number(
    conjunction: &SchemaConjunction,
    is_integer: bool,
    variation: u64,
    boundary: Option<Boundary>,
) -> Option<Value> {
    let mut steps: Vec<f64> = conjunction.iter_values("multipleOf").filter_map(Value::as_f64).collect();
    steps.extend(is_integer.then_some(1.0));
    let min_point_count = if variation == 0 { 1 } else { 100 };
    let mut grids = (0..=MAX_DECIMALS).filter_map(|decimals| Grid::new(conjunction, &steps, decimals));
    let coarsest_grid = grids.next()?;
    let has_enough_points = |grid: &Grid| grid.last - grid.first + 1 >= min_point_count;
    let grid = if has_enough_points(&coarsest_grid) || !steps.is_empty() {
        coarsest_grid
    } else {
        grids.find(has_enough_points).unwrap_or(coarsest_grid)
    };

    let default_point = (grid.scale / grid.step).max(1).clamp(grid.first, grid.last);
    let (first, last) =
        (grid.first.max(default_point - MAX_DISTANCE), grid.last.min(default_point + MAX_DISTANCE));
    let find_nearest_point = |value: i128| (value * grid.scale / grid.step).clamp(grid.first, grid.last);
    let point = match boundary {
        Some(Boundary::Lowest) if find_nearest_point(LOWEST_VALUE) == default_point => first,
        Some(Boundary::Lowest) => find_nearest_point(LOWEST_VALUE),
        Some(Boundary::Zero) => find_nearest_point(0),
        Some(Boundary::Highest) if find_nearest_point(HIGHEST_VALUE) == default_point => last,
        Some(Boundary::Highest) => find_nearest_point(HIGHEST_VALUE),
        Some(Boundary::Typical) | None => {
            first + (default_point - first + i128::from(variation)) % (last - first + 1)
        }
    };
    let scaled_value = point * grid.step;
    Some(match i64::try_from(scaled_value / grid.scale) {
        Ok(integer) if scaled_value % grid.scale == 0 => integer.into(),
        _ => grid.get_number(point).into(),
    })
}

/// The numbers `point * step / scale`, for each point from `first` to `last`.
struct Grid {
    step: i128,
    scale: i128,
    first: i128,
    last: i128,
}

impl Grid {
    /// Returns the grid of valid numbers with `decimals` decimal places, or `None` if it is empty.
    fn new(conjunction: &SchemaConjunction, steps: &[f64], decimals: u32) -> Option<Self> {
        let scale = 10_i128.pow(decimals);
        let step = steps.iter().try_fold(1, |common_step, &step| {
            let scaled_value = (step * scale as f64).round();
            (scaled_value >= 1.0 && scaled_value / scale as f64 == step)
                .then(|| lcm(common_step, scaled_value as i128))?
        })?;
        let limit = i128::MAX / 4 / step;
        let mut grid = Self { step, scale, first: -limit, last: limit };
        let iter_bounds = |keyword| conjunction.iter_values(keyword).filter_map(Value::as_f64);
        for (keyword, direction, is_exclusive) in [
            ("minimum", 1, false),
            ("exclusiveMinimum", 1, true),
            ("maximum", -1, false),
            ("exclusiveMaximum", -1, true),
        ] {
            // `direction` is the sign of a step from the bound into the valid range.
            for bound in iter_bounds(keyword) {
                let nearest_point =
                    ((bound * scale as f64 / step as f64).round() as i128).clamp(-limit, limit);
                let margin = (grid.get_number(nearest_point) - bound) * direction as f64;
                let bound_point = if margin < 0.0 || (is_exclusive && margin == 0.0) {
                    nearest_point + direction
                } else {
                    nearest_point
                };
                if direction > 0 {
                    grid.first = grid.first.max(bound_point);
                } else {
                    grid.last = grid.last.min(bound_point);
                }
            }
        }
        (grid.first <= grid.last).then_some(grid)
    }

    fn get_number(&self, point: i128) -> f64 {
        (point * self.step) as f64 / self.scale as f64
    }
}

fn lcm(a: i128, b: i128) -> Option<i128> {
    let (mut divisor, mut remainder) = (a, b);
    while remainder != 0 {
        (divisor, remainder) = (remainder, divisor % remainder);
    }
    (a / divisor).checked_mul(b)
}
