//! Eigenvectors of many small symmetric matrices in elementwise operators, since ONNX has no decomposition.

use crate::graph::Value;

/// Each sweep squares the error once that is small. These leave it far below the bases' 16 bits.
fn sweeps(d: i64) -> i64 {
    4 + d / 2
}

/// Rounds of disjoint pairs, in which every pair meets once. An index that sits a round out is its own partner.
fn rounds(d: i64) -> impl Iterator<Item = Vec<i64>> + Clone {
    let circle = d - 1 + d % 2;
    (0..circle).map(move |round| {
        let partner = |index: i64| match (2 * round - index).rem_euclid(circle) {
            _ if index == circle => round,
            other if other == index && circle < d => circle,
            other => other,
        };
        (0..d).map(partner).collect()
    })
}

/// From `f64` matrices `[M, d, d]`: their eigenvalues `[M, 1, d]`, largest first, and eigenvectors as columns.
pub fn eigen(matrices: Value, d: i64) -> [Value; 2] {
    let graph = matrices.graph;
    let diagonal: Vec<_> = (0..d).map(|index| index * (d + 1)).collect();
    let identity: Vec<_> = (0..d * d).map(|at| f64::from(diagonal.contains(&at))).collect();
    // With the matrices on the last axis, every operator works on long rows. `vectors` has one in each row.
    let (mut a, mut vectors) = (matrices.permute(&[1, 2, 0]), graph.constant(&[d, d, 1], &identity));
    for partners in (0..sweeps(d)).flat_map(|_| rounds(d)) {
        let pairs = || (0..d).zip(partners.iter().copied());
        let entries = a.reshape(&[d * d, 1, -1]);
        let own = entries.gather(0, &diagonal);
        let coupling = entries.gather(0, &pairs().map(|(i, j)| i.min(j) * d + i.max(j)).collect::<Vec<_>>());
        let (gap, coupling) = (own - own.gather(0, &partners), coupling + coupling);
        // The two of a pair turn opposite ways, also when their gap is zero.
        let side = graph.constant(&[d, 1, 1], &pairs().map(|(i, j)| (i - j).signum() as f64).collect::<Vec<_>>());
        let span = gap.apply("Abs") + (gap * gap + coupling * coupling + graph.scalar(1e-30f64)).apply("Sqrt");
        let tangent = (gap * side).if_negative(side.apply("Neg")) * coupling / span;
        let cos = graph.scalar(1f64) / (tangent * tangent + graph.scalar(1f64)).apply("Sqrt");
        let sin = tangent * cos;

        let [turned, turned_vectors] = [a, vectors].map(|rows| cos * rows + sin * rows.gather(0, &partners));
        let [cos, sin] = [cos, sin].map(|column| column.reshape(&[1, d, -1]));
        (a, vectors) = (cos * turned + sin * turned.gather(1, &partners), turned_vectors);
    }
    let [values, order] = a.reshape(&[d * d, 1, -1]).gather(0, &diagonal).permute(&[2, 1, 0]).sort(d);
    let order = order.op("Expand", &[graph.list(&[1, d, d])], &[]);
    [values, vectors.permute(&[2, 1, 0]).op("GatherElements", &[order], &[crate::onnx::int("axis", 2)])]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sweep_turns_every_pair_once() {
        for d in [3, 6, 9, 12] {
            let mut met = Vec::new();
            for partners in rounds(d) {
                assert!((0..d).all(|index| partners[partners[index as usize] as usize] == index));
                met.extend((0..d).zip(partners).filter(|(i, j)| i < j));
            }
            met.sort();
            assert!(met.into_iter().eq((0..d).flat_map(|i| (i + 1..d).map(move |j| (i, j)))));
        }
    }
}
