//! The paper's Propositions 2 and 3.

use cil_basis::dmd::{Matrix, graph_matrix, rdmd};
use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus as Rng};

const SIDE: usize = 5;
const PIXELS: usize = SIDE * SIDE;

fn any(rng: &mut Rng, rows: usize, columns: usize) -> Matrix {
    Matrix::from_fn(rows, columns, |_, _| rng.random_range(-1.0..1.0))
}

fn orthogonal(rng: &mut Rng, size: usize) -> Matrix {
    any(rng, size, size).qr().q()
}

fn moving(source: impl Fn(usize, usize) -> (usize, usize)) -> Matrix {
    Matrix::from_fn(PIXELS, PIXELS, |to, from| f64::from(source(to / SIDE, to % SIDE) == (from / SIDE, from % SIDE)))
}

fn cases() -> impl Iterator<Item = (Rng, [Matrix; 2], usize)> {
    (0..40).map(|seed| {
        let (mut rng, columns) = (Rng::seed_from_u64(seed), 3 * (1 + seed as usize % 3));
        let (pair, rank) = ([(); 2].map(|()| any(&mut rng, PIXELS, columns)), rng.random_range(2..=columns));
        (rng, pair, rank)
    })
}

#[test]
fn the_operator_is_invariant_under_orthogonal_maps_of_pixels_and_of_colors() {
    for (mut rng, [older, newer], rank) in cases() {
        let (left, right) = (orthogonal(&mut rng, PIXELS), orthogonal(&mut rng, older.ncols()));
        let moved = rdmd(&(&left * &older * &right), &(&left * &newer * &right), Some(rank), None, None).unwrap();
        assert!((moved - rdmd(&older, &newer, Some(rank), None, None).unwrap()).amax() < 1e-9);
    }
}

#[test]
fn a_graph_keeps_turns_flips_and_colors_and_breaks_the_rest() {
    for (mut rng, [older, newer], rank) in cases() {
        let graph = graph_matrix(SIDE, any(&mut rng, 6, 1).as_slice()).unwrap();
        let (colors, plain) =
            (orthogonal(&mut rng, older.ncols()), rdmd(&older, &newer, Some(rank), Some(&graph), None));
        let change = |left: Matrix| {
            let [older, newer] = [&older, &newer].map(|pixels| &left * pixels * &colors);
            (rdmd(&older, &newer, Some(rank), Some(&graph), None).unwrap() - plain.as_ref().unwrap()).amax()
        };
        assert!(change(moving(|y, x| (x, SIDE - 1 - y))) < 1e-9 && change(moving(|y, x| (y, SIDE - 1 - x))) < 1e-9);
        assert!(change(moving(|y, x| (y, (2 * x + y) % SIDE))) > 1e-3 && change(orthogonal(&mut rng, PIXELS)) > 1e-3);
    }
}

#[test]
fn times_break_the_order_of_the_frames() {
    for (mut rng, [older, newer], rank) in cases() {
        let (columns, times) = (older.ncols(), any(&mut rng, older.ncols(), older.ncols()));
        let reversal = Matrix::from_fn(columns, columns, |a, b| f64::from(a + b == columns - 1));
        let reversed = rdmd(&(&older * &reversal), &(&newer * &reversal), Some(rank), None, Some(&times)).unwrap();
        assert!((reversed - rdmd(&older, &newer, Some(rank), None, Some(&times)).unwrap()).amax() > 1e-3);
    }
}

#[test]
fn it_finds_the_rates_of_a_linear_system_at_any_scale_and_with_spare_columns() {
    let mut rng = Rng::seed_from_u64(0);
    let (modes, rates) = (any(&mut rng, PIXELS, 3), [0.9f64, -0.5, 0.2]);
    for scale in [1e-200, 1.0, 1e200] {
        let from = |first: i32| &modes * Matrix::from_fn(3, 5, |mode, t| rates[mode].powi(first + t as i32)) * scale;
        let operator = rdmd(&from(0), &from(1), None, None, None).unwrap();
        // The traces of the powers determine the eigenvalues.
        for power in 1..=5 {
            let expected: f64 = rates.iter().map(|rate| rate.powi(power)).sum();
            assert!((operator.pow(power as u32).trace() - expected).abs() < 1e-9);
        }
    }
    let dark = Matrix::zeros(4, 3);
    assert_eq!(rdmd(&dark, &dark, None, None, None).unwrap(), Matrix::zeros(3, 3));
}
