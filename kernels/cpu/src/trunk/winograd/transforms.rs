//! The linear maps of F(4, 3), at the points 0, ±1, ±2 and infinity. Each lane of a vector is a channel of its own.

use pulp::Simd;

/// A map from `FROM` values along a line to `TO`.
pub trait Line<const FROM: usize, const TO: usize> {
    fn line<S: Simd>(simd: S, values: [S::f32s; FROM]) -> [S::f32s; TO];

    /// Along both axes of a square. `read` and `write` take a row and a column.
    #[inline(always)]
    fn square<S: Simd>(simd: S, read: impl Fn(usize, usize) -> S::f32s, mut write: impl FnMut(usize, usize, S::f32s)) {
        let zero = simd.splat_f32s(0.0);
        let mut halfway = [[zero; FROM]; TO];
        unrolled::<FROM>(
            #[inline(always)]
            |column| {
                let mut values = [zero; FROM];
                for (row, value) in values.iter_mut().enumerate() {
                    *value = read(row, column);
                }
                for (row, value) in Self::line(simd, values).into_iter().enumerate() {
                    halfway[row][column] = value;
                }
            },
        );
        unrolled::<TO>(
            #[inline(always)]
            |row| {
                for (column, value) in Self::line(simd, halfway[row]).into_iter().enumerate() {
                    write(row, column, value);
                }
            },
        );
    }
}

/// The compiler would keep a loop, and with it the square in memory.
#[inline(always)]
fn unrolled<const COUNT: usize>(mut body: impl FnMut(usize)) {
    macro_rules! each {
        ($($index:literal)*) => { $(if $index < COUNT { body($index) })* };
    }
    each!(0 1 2 3 4 5);
}

/// `base + factor * value`
#[inline(always)]
fn plus<S: Simd>(simd: S, base: S::f32s, factor: f32, value: S::f32s) -> S::f32s {
    simd.mul_add_e_f32s(simd.splat_f32s(factor), value, base)
}

#[inline(always)]
fn sum_and_difference<S: Simd>(simd: S, a: S::f32s, b: S::f32s) -> [S::f32s; 2] {
    [simd.add_f32s(a, b), simd.sub_f32s(a, b)]
}

/// Bᵀ, of the pixels under a tile.
pub struct Window;

impl Line<6, 6> for Window {
    #[inline(always)]
    fn line<S: Simd>(simd: S, [a, b, c, d, e, f]: [S::f32s; 6]) -> [S::f32s; 6] {
        let [one, minus_one] = sum_and_difference(simd, plus(simd, e, -4.0, c), plus(simd, d, -4.0, b));
        let (even, odd) = (simd.sub_f32s(e, c), simd.sub_f32s(d, b));
        let [two, minus_two] = [plus(simd, even, 2.0, odd), plus(simd, even, -2.0, odd)];
        let zero = plus(simd, even, 4.0, simd.sub_f32s(a, c));
        [zero, one, minus_one, two, minus_two, plus(simd, simd.sub_f32s(f, d), -4.0, odd)]
    }
}

/// Aᵀ, from the products to the tile. Its adjoint A takes the tile's gradient back.
pub struct Tile;

impl Line<6, 4> for Tile {
    #[inline(always)]
    fn line<S: Simd>(simd: S, [zero, one, minus_one, two, minus_two, last]: [S::f32s; 6]) -> [S::f32s; 4] {
        let [near_even, near_odd] = sum_and_difference(simd, one, minus_one);
        let [far_even, far_odd] = sum_and_difference(simd, two, minus_two);
        [
            simd.add_f32s(simd.add_f32s(zero, near_even), far_even),
            plus(simd, near_odd, 2.0, far_odd),
            plus(simd, near_even, 4.0, far_even),
            plus(simd, simd.add_f32s(near_odd, last), 8.0, far_odd),
        ]
    }
}

impl Line<4, 6> for Tile {
    #[inline(always)]
    fn line<S: Simd>(simd: S, [a, b, c, d]: [S::f32s; 4]) -> [S::f32s; 6] {
        let [one, minus_one] = sum_and_difference(simd, simd.add_f32s(a, c), simd.add_f32s(b, d));
        let (even, odd) = (plus(simd, a, 4.0, c), plus(simd, b, 4.0, d));
        [a, one, minus_one, plus(simd, even, 2.0, odd), plus(simd, even, -2.0, odd), d]
    }
}

/// G, of the weights. Its adjoint takes their gradient back.
pub struct Stencil;

const TAPS: [[f32; 3]; 6] = [
    [1.0 / 4.0, 0.0, 0.0],
    [-1.0 / 6.0, -1.0 / 6.0, -1.0 / 6.0],
    [-1.0 / 6.0, 1.0 / 6.0, -1.0 / 6.0],
    [1.0 / 24.0, 1.0 / 12.0, 1.0 / 6.0],
    [1.0 / 24.0, -1.0 / 12.0, 1.0 / 6.0],
    [0.0, 0.0, 1.0],
];

impl<const FROM: usize, const TO: usize> Line<FROM, TO> for Stencil {
    #[inline(always)]
    fn line<S: Simd>(simd: S, values: [S::f32s; FROM]) -> [S::f32s; TO] {
        let mut sums = [simd.splat_f32s(0.0); TO];
        for (to, sum) in sums.iter_mut().enumerate() {
            for (from, &value) in values.iter().enumerate() {
                *sum = plus(simd, *sum, if FROM < TO { TAPS[to][from] } else { TAPS[from][to] }, value);
            }
        }
        sums
    }
}
